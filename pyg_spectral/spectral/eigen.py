"""The lowest eigenpairs of a sparse matrix, repeated ones included."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs

from pyg_spectral.spectral.filtered_iteration import iterate

MAX_DENSE_NODES = 10_000
_DENSE_NODES = 300  # up to here the dense solver is the faster
_RESTARTS = 2000  # of Arnoldi's iteration

Eigenpairs = tuple[np.ndarray, np.ndarray]


def check_basis_size(count: int, num_nodes: int) -> None:
    if num_nodes > MAX_DENSE_NODES and count > min(num_nodes // 10, 10**9 // num_nodes):
        raise ValueError(
            f"{count:,} eigenvectors of {num_nodes:,} nodes are too many: a dense "
            f"decomposition stops at {MAX_DENSE_NODES:,} nodes. Ask for a few of the lowest ('k', "
            "or a layer's 'num_frequencies'), or use a polynomial filter such as ChebConv"
        )


def lowest_eigenpairs(
    matrix: csr_array, k: int, null: np.ndarray | None, dtype: torch.dtype
) -> Eigenpairs:
    """Return a symmetric matrix's k lowest eigenpairs, as accurate as `dtype` needs them.

    For the Laplacian of non-negative weights, `null` is its null vector that is positive on every
    component with the eigenvalue 0.
    """
    if _suits_dense(matrix, k):
        return _dense(matrix, k)
    count, labels = connected_components(matrix, connection="strong")  # spares a transposition
    if count == 1:
        return _connected(matrix, k, null, dtype)
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    matrix, ends = matrix[order][:, order], sizes.cumsum()
    has_zero = np.zeros(count, bool) if null is None else null[order[ends - 1]] > 0
    # Components may be millions, and few can count. Of equal ones, the larger come first.
    alone = np.flatnonzero((sizes == 1) & ~has_zero)
    alone = alone[np.argsort(matrix.diagonal()[ends[alone] - 1], kind="stable")[:k]]
    chosen = np.flatnonzero((sizes > 1) | has_zero)
    chosen = chosen[np.argsort(-sizes[chosen], kind="stable")][: None if null is None else k]
    each, found = k - max(min(has_zero.sum(), k) - 1, 0), []  # The others' zeros come first.
    for component in (*chosen, *alone):
        part = slice(ends[component] - sizes[component], ends[component])
        nodes = order[part]
        own = null[nodes] if null is not None and has_zero[component] else None
        values, vectors = _connected(matrix[part, part], each, own, dtype)
        found += [(value, nodes, vectors[:, i]) for i, value in enumerate(values)]
    found = sorted(found, key=lambda pair: pair[0])[:k]
    vectors = np.zeros((len(order), k))
    for column, (_, nodes, vector) in enumerate(found):
        vectors[nodes, column] = vector
    return np.array([value for value, _, _ in found]), vectors


def _connected(
    matrix: csr_array, k: int, null: np.ndarray | None, dtype: torch.dtype
) -> Eigenpairs:
    if k == 1 and null is not None:
        return np.zeros(1), null[:, None] / np.linalg.norm(null)
    if _suits_dense(matrix, k):
        values, vectors = _dense(matrix, k)
    else:
        # A reversed breadth-first order from a remote node keeps neighbours close in memory, and
        # the Cholesky factors of chains and trees sparse. SciPy's own takes minutes on a star.
        remote = breadth_first_order(matrix, 0, return_predecessors=False)[-1]
        order = breadth_first_order(matrix, remote, return_predecessors=False)[::-1]
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        bounds, rows = _bounds(matrix, null), matrix[order]
        matrix = csr_array((rows.data, places[rows.indices], rows.indptr), shape=matrix.shape)
        values, vectors = iterate(matrix, k, *bounds, null if null is None else null[order], dtype)
        vectors = vectors.take(places, axis=0)
    if null is not None:
        values[0] = 0
    return values, vectors


def _bounds(matrix: csr_array, null: np.ndarray | None) -> tuple[float, float]:
    """Enclose the eigenvalues by Gershgorin's circles."""
    diagonal = matrix.diagonal()
    if null is not None:
        # Any positive v gives the bound max(|L| v / v), where |L| = 2 diag(L) - L. The null vector
        # gives the first of these, and the diagonal the second, which is tighter at hubs.
        return 0.0, min(2 * diagonal.max(), (2 * diagonal - matrix @ diagonal / diagonal).max())
    radii = abs(matrix).sum(axis=1) - abs(diagonal)
    return (diagonal - radii).min(), (diagonal + radii).max()


def _suits_dense(matrix: csr_array, k: int) -> bool:
    return matrix.shape[0] <= _DENSE_NODES or (
        matrix.shape[0] < 10 * k and matrix.shape[0] <= MAX_DENSE_NODES
    )


def _dense(matrix: csr_array, k: int) -> Eigenpairs:
    values, vectors = torch.linalg.eigh(torch.from_numpy(matrix.toarray()))
    return values[:k].numpy(), vectors[:, :k].numpy()


def leftmost_eigenvectors(matrix: csr_array, k: int) -> np.ndarray:
    """Return any matrix's complex eigenvectors for its k eigenvalues of lowest real part."""
    if _suits_dense(matrix, k):
        values, vectors = np.linalg.eig(matrix.toarray())
        return vectors[:, values.argsort()[:k]]
    size, high = matrix.shape[0], _bounds(matrix, None)[1] + 1  # above every eigenvalue
    random, basis, last = np.random.default_rng(0), np.empty((size, 0)), np.inf

    def on_the_rest(v: np.ndarray) -> np.ndarray:
        image = high * v - matrix @ v
        return image - basis @ (basis.T @ image) if basis.size else image

    # Arnoldi can miss a repeated eigenvalue, so search what is left until nothing lower turns up.
    while True:
        count, start = 1 if basis.size else k, random.standard_normal(size)
        options = {"ncv": max(2 * count + 1, 40), "tol": 1e-8, "maxiter": _RESTARTS}
        try:
            operator = LinearOperator(matrix.shape, on_the_rest, dtype=float)
            more, others = eigs(operator, count, which="LR", v0=start, **options)
        except ArpackNoConvergence as error:
            raise RuntimeError(
                f"The {k} lowest eigenvectors of a directed graph of {size:,} nodes did not "
                "converge: their eigenvalues lie too close together, as on long paths and cycles. "
                "An undirected graph has a sturdier solver; see torch_geometric.utils.to_undirected"
            ) from error
        if high - more.real.max() >= last - 1e-6 * high:
            return basis @ vectors[:, values.argsort()[:k]]
        span, sizes, _ = np.linalg.svd(np.hstack([basis, others.real, others.imag]), False)
        basis = span[:, sizes > 1e-7]
        values, vectors = np.linalg.eig(basis.T @ (matrix @ basis))
        last = np.sort(values.real)[k - 1] if len(values) >= k else np.inf
