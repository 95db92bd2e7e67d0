"""Chebyshev polynomials of a sparse matrix.

The basis (one signal to K terms) and the sum (K terms to one signal) are each other's adjoints,
so each is the other's backward pass and neither saves anything. A learned matrix takes the same
recurrences through autograd, step by step.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph import Graph, SparseMatrix, host
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.cache import operator_for
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.modes import eager_only, widened, working_dtype
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_normalization

MAX_TERMS = 10_000


@eager_only
def chebyshev_basis(
    x: Tensor,
    edge_index: Graph,
    K: int,
    edge_weight: Tensor | None = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    lambda_max: float | Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """Return the `[K, ..., N, F]` terms `T_k(L) x` that `ChebConv` mixes, with its arguments.

    Example:
        >>> chebyshev_basis(torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]]), 3)[..., 0]
        tensor([[ 1.,  0.],
                [ 0., -1.],
                [ 1.,  0.]])
    """
    check_normalization(normalization)
    graph, K = operator_for(x, edge_index, edge_weight), check_count(K, "K", 1, MAX_TERMS)
    bound = None if lambda_max is None else torch.as_tensor(lambda_max, dtype=working_dtype(x))
    matrix = graph.rescaled_laplacian(working_dtype(x), normalization, bound, batch)
    return chebyshev_terms(matrix, widened(x), K, by_term=True).movedim(-2, 0).to(x.dtype)


def chebyshev_values(points: Tensor, K: int) -> Tensor:
    """Return `T_k(points)` as `[..., K]`, without gradients to the points."""
    table = chebvander(host.to_array(points.cpu().double()), K - 1)
    return torch.from_numpy(table).view(*points.shape, K).to(points).contiguous()


def chebyshev_terms(matrix: SparseMatrix, x: Tensor, K: int, by_term: bool = False) -> Tensor:
    """Map `[..., N, C]` to `[..., N, K, C]`, whose term k is `T_k(matrix) @ x`.

    `by_term` prefers a layout in which each term lies in one piece.
    """
    return on_blocks(functools.partial(_terms, matrix, K=K, by_term=by_term), x)


def chebyshev_sum(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    """Map `[..., N, K, C]` to `sum_k T_k(matrix) @ terms[..., k, :]`."""
    return on_blocks(functools.partial(_sum, matrix), terms, node_dim=-3)


def _terms(matrix: SparseMatrix, x: Tensor, K: int, by_term: bool) -> Tensor:
    if matrix.is_learned:
        return torch.stack(list(recur([matrix], x, K)), dim=2)
    return _Terms.apply(x, matrix, K, by_term)


def _sum(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    return _summed(matrix, terms) if matrix.is_learned else _Sum.apply(terms, matrix)


def recur(
    matrices: Sequence[SparseMatrix], x: Tensor, K: int, buffers: Sequence[Tensor] | None = None
) -> Iterator[Tensor]:
    """Yield `T_k(A) @ x` for blocks `x`, from k = 1 on into `buffers`; `matrices` as in `clenshaw`.

    Without buffers or gradients, each term overwrites the one two before it.
    """
    previous, current = None, x
    yield x
    for k in range(1, K):
        out = buffers[k - 1] if buffers is not None else None if previous is x else previous
        addends: list[kernels.Addend] = [] if previous is None else [(-1.0, previous)]
        previous, current = (
            current,
            matrices[k % len(matrices)].step(current, 1 if k == 1 else 2, addends, out),
        )
        yield current


def clenshaw(
    matrices: Sequence[SparseMatrix], term: Callable[[int], kernels.Addend | None], K: int
) -> Tensor:
    """Return `sum_k T_k(A) @ term(k)`, by `b_k = term(k) + 2 A b_(k+1) - b_(k+2)`.

    Step k takes `matrices[k % len(matrices)]`, so a bipartite A may come as its two blocks. A term
    is a coefficient and blocks, or None for zero; the last is not None.
    """
    current, previous = cast(kernels.Addend, term(K - 1)), None
    if K == 1:
        return current[0] * current[1]
    for k in reversed(range(K - 1)):
        addends = [
            addend for addend in (term(k), previous and (-previous[0], previous[1])) if addend
        ]
        spare = previous[1] if previous and k < K - 3 else None  # The last term is the caller's.
        step = matrices[k % len(matrices)].step(
            current[1], current[0] * (2 if k else 1), addends, spare
        )
        current, previous = (1.0, step), current
    return current[1]


def _summed(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    parts = terms.unbind(2)
    return clenshaw([matrix], lambda k: (1.0, parts[k]), len(parts))


class _Terms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, K: int, by_term: bool) -> Tensor:
        ctx.matrix = matrix
        if by_term:
            terms = kernels.empty((K, *x.shape), x).movedim(0, 2).detach()
        else:
            terms = kernels.empty((*x.shape[:2], K, x.size(2)), x)
        first, *rest = terms.unbind(2)
        first.copy_(x)
        for _ in recur([matrix], x, K, rest):
            pass
        return terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Sum.apply(grad, ctx.matrix.t()), None, None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix, ctx.K = matrix, terms.size(2)
        return _summed(matrix, terms)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Terms.apply(grad, ctx.matrix.t(), ctx.K, False), None
