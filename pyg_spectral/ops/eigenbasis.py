"""Filtering in a matrix's eigenbasis, by dense products."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.polynomial.chebyshev import chebvander
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from pyg_spectral.graph import SparseMatrix, host
from pyg_spectral.ops.dense import matmul
from pyg_spectral.ops.layout import is_node_major
from pyg_spectral.ops.primitive import Primitive
from pyg_spectral.ops.recurrence import polynomial_sum, polynomial_terms
from pyg_spectral.ops.traced import Matrix

_WEAK_LINK = 1e-3  # of the largest entry; too little passes such an edge to hide any rounding


def filter_in_basis(eigenvectors: Tensor, x: Tensor, response: Tensor) -> Tensor:
    """Mix a signal's channels by one `[in, out]` matrix of `response` for each frequency."""
    mixed = matmul(_on_nodes(eigenvectors.t(), _as_rows(x)), response)
    return _as_signal(_on_nodes(eigenvectors, mixed), x)


def eigenbasis_filter(matrix: Matrix, x: Tensor, weight: Tensor) -> Tensor | None:
    """Return `chebyshev_filter`'s result, or None if the matrix is known to have no such basis."""
    if not isinstance(matrix, SparseMatrix):
        return _as_signal(_Filter.apply(matrix, _as_rows(x), weight)[0], x)
    basis = _eigenbasis(matrix, len(weight))
    return None if basis is None else filter_in_basis(basis[0], x, _response(basis[1], weight))


def chebyshev_values(points: Tensor, K: int) -> Tensor:
    """Return `T_k(points)` as `[..., K]`, without gradients to the points."""
    table = chebvander(host.to_array(points.cpu().double()), K - 1)
    return torch.from_numpy(table).view(*points.shape, K).to(points).contiguous()


def _as_rows(x: Tensor) -> Tensor:
    """Turn `[..., N, C]` into `[N, B, C]`."""
    # ONNX's older exporter mistranslates a negative dimension in `movedim`.
    return x.movedim(x.dim() - 2, 0).reshape(x.size(-2), math.prod(x.shape[:-2]), x.size(-1))


def _as_signal(rows: Tensor, like: Tensor) -> Tensor:
    """Undo `_as_rows`, in the order that `like` has in memory."""
    out = rows.view(rows.size(0), *like.shape[:-2], rows.size(2)).movedim(0, like.dim() - 2)
    return out if is_node_major(like) else out.contiguous()


def _on_nodes(matrix: Tensor, rows: Tensor) -> Tensor:
    """Multiply `[N, B, C]` by a dense `[M, N]` matrix."""
    return matmul(matrix, rows.flatten(1)).view(matrix.size(0), *rows.shape[1:])


def _response(table: Tensor, weight: Tensor) -> Tensor:
    return matmul(table, weight.mT.flatten(1)).view(-1, weight.size(2), weight.size(1))


def _eigenbasis(matrix: SparseMatrix, K: int) -> tuple[Tensor, Tensor] | None:
    """Return the eigenvectors and `T_k` of each eigenvalue, where that basis is safe to use.

    It spreads a NaN, or the rounding of a large value, to all nodes. That is harmless only if the
    filter's K - 1 hops lead from every node to every other anyway.
    """

    def is_spanned() -> bool:
        strengths = matrix.to_host_dense().abs()
        links = csr_array((strengths > _WEAK_LINK * strengths.max()).numpy())
        return all(  # The paths from one node rule out most graphs, far sooner than all paths.
            dijkstra(links, indices=sources, unweighted=True).max() < K for sources in (0, None)
        )

    def decompose() -> tuple[Tensor, Tensor] | None:
        dense, eps = matrix.to_host_dense(), torch.finfo(matrix.values.dtype).eps
        if not torch.allclose(dense, dense.t(), rtol=8 * eps, atol=0):
            return None
        values, vectors = torch.linalg.eigh((dense + dense.t()) / 2)
        # Beyond 1 the terms explode, and their rounding would swamp the other frequencies.
        return (
            (values, vectors.to(matrix.values).contiguous()) if values.abs().max() < 1.001 else None
        )

    if not matrix.remember(("is spanned", K), is_spanned):
        return None
    spectrum = matrix.remember("eigenbasis", decompose)
    if spectrum is None:
        return None
    table = matrix.remember(("terms", K), lambda: chebyshev_values(spectrum[0], K).to(spectrum[1]))
    return spectrum[1], table


class _Filter(Primitive):
    """For a traced matrix, which shows only when this runs whether it has the basis.

    It maps `[N, B, in]` to `[N, B, out]`, and also returns the input in the basis that it took.
    """

    schema = "eigenbasis_filter(Tensor x, Tensor weight) -> (Tensor, Tensor)"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        if (basis := _eigenbasis(matrix, len(weight))) is None:
            terms = torch.einsum("nbi,koi->bnko", x, weight)
            return polynomial_sum(matrix, terms).transpose(0, 1), x.clone()
        x = _on_nodes(basis[0].t(), x)
        return _on_nodes(basis[0], matmul(x, _response(basis[1], weight))), x

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        return x.new_empty(*x.shape[:2], weight.size(1)), x.new_empty(x.shape)

    @staticmethod
    def keep(needs: Sequence[bool], out: Any, *args: Any) -> tuple[Any, ...]:
        return out[1].detach(), args[1]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, *grads: Tensor) -> Any:
        return _Gradients.apply(matrix, grads[0], *kept)


class _Gradients(Primitive):
    schema = "eigenbasis_filter_gradients(Tensor grad, Tensor x, Tensor weight) -> (Tensor, Tensor)"

    @staticmethod
    def run(matrix: SparseMatrix, grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        if (basis := _eigenbasis(matrix, len(weight))) is None:
            terms = polynomial_terms(matrix.t(), grad.transpose(0, 1), len(weight))
            grad_x = torch.einsum("bnko,koi->nbi", terms, weight)
            return grad_x, torch.einsum("bnko,nbi->koi", terms, x)
        vectors, table = basis
        grad = _on_nodes(vectors.t(), grad)
        grad_x = _on_nodes(vectors, matmul(grad, _response(table, weight.mT)))
        return grad_x, matmul(table.t(), matmul(grad.mT, x).flatten(1)).view(weight.shape)

    @staticmethod
    def empty(matrix: Matrix, grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        return x.new_empty(x.shape), weight.new_empty(weight.shape)
