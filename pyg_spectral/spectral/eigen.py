"""The lowest eigenpairs of a sparse symmetric matrix, repeated ones included."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu
from torch import Tensor

MAX_DENSE_NODES = 10_000
_DENSE_NODES = 500  # up to here the dense solver is the faster
_RESTARTS = 60  # before Lanczos on the matrix itself gives way to its inverse


def lowest_eigenpairs(laplacian: csr_array, k: int, signed: bool) -> tuple[Tensor, Tensor]:
    """Return float64 eigenvalues and eigenvectors. `signed` allows for negative weights."""
    if _suits_dense(laplacian, k):
        return _dense(laplacian, k)
    # Each component has a zero eigenvalue of its own, and one solver would find only some.
    _, labels = connected_components(laplacian, directed=False)
    order = np.argsort(labels, kind="stable")
    laplacian, found = laplacian[order][:, order], []
    sizes = np.bincount(labels)
    ends = sizes.cumsum()
    alone = ends[sizes == 1] - 1  # These may be millions, and only the k lowest can count.
    alone = alone[np.argsort(laplacian.diagonal()[alone], kind="stable")[:k]]
    wanted = (sizes > 1) | np.isin(ends - 1, alone)
    for end, size in zip(ends[wanted], sizes[wanted], strict=True):
        block, nodes = laplacian[end - size : end, end - size : end], order[end - size : end]
        values, vectors = _dense(block, k) if _suits_dense(block, k) else _sparse(block, k, signed)
        found += [(value, nodes, vectors[:, i]) for i, value in enumerate(values.tolist())]
    found = sorted(found, key=lambda pair: pair[0])[:k]
    vectors = torch.zeros(len(order), k, dtype=torch.float64, device="cpu")
    for column, (_, nodes, vector) in enumerate(found):
        vectors[nodes, column] = vector
    return vectors.new_tensor([value for value, _, _ in found]), vectors


def _suits_dense(matrix: csr_array, k: int) -> bool:
    return matrix.shape[0] <= _DENSE_NODES or (
        matrix.shape[0] < 10 * k and matrix.shape[0] <= MAX_DENSE_NODES
    )


def _dense(matrix: csr_array, k: int) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(torch.from_numpy(matrix.toarray()))
    return values[:k], vectors[:, :k]


def _sparse(matrix: csr_array, k: int, signed: bool) -> tuple[Tensor, Tensor]:
    size, ceiling = matrix.shape[0], float(abs(matrix).sum(axis=1).max())
    flipped = (ceiling * eye_array(size) - matrix).tocsr()
    try:  # Quick on well-connected graphs, whose factors would be dense.
        vectors = _dominant(flipped.dot, size, k, _RESTARTS)
    except ArpackNoConvergence:  # Meshes and chains: crowded eigenvalues, but sparse factors.
        shifted = matrix + eye_array(size) * ceiling * (1.001 if signed else 1e-9)
        factors = splu(shifted.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        vectors = _dominant(factors.solve, size, k, None)
    values, rotation = np.linalg.eigh(vectors.T @ (matrix @ vectors))
    return torch.from_numpy(values[:k]), torch.from_numpy(vectors @ rotation[:, :k])


def _dominant(
    apply: Callable[[np.ndarray], np.ndarray], size: int, k: int, restarts: int | None
) -> np.ndarray:
    """Return orthonormal vectors that span a positive operator's k largest eigenvalues."""
    random = np.random.default_rng(0)

    def without_found(v: np.ndarray) -> np.ndarray:
        return v - vectors @ (vectors.T @ v)

    def search(operator: Callable, count: int, tolerance: float, start: Any = None) -> Any:
        start = random.standard_normal(size) if start is None else start
        options = {"ncv": min(max(2 * count + 1, 40), size), "tol": tolerance, "maxiter": restarts}
        linear = LinearOperator((size, size), operator, dtype=float)
        return eigsh(linear, count, which="LA", v0=start, **options)

    def rest(v: np.ndarray) -> np.ndarray:
        return without_found(apply(without_found(v)))

    values, vectors = search(apply, k, 1e-12)
    # Lanczos can miss a repeated eigenvalue, so search what is left until nothing larger turns up.
    # A rough search shows that, unless the next eigenvalue is close.
    while (rough := search(rest, 1, 1e-6))[0][0] > np.sort(values)[-k] * (1 - 1e-5):
        more, others = search(rest, 1, 1e-12, rough[1][:, 0])
        if more[0] <= np.sort(values)[-k] * (1 + 1e-9):
            break
        values, vectors = np.append(values, more), np.linalg.qr(np.hstack([vectors, others]))[0]
    return vectors
