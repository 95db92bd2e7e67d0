"""Chebyshev polynomials of a sparse matrix.

The basis (one signal to K terms) and the sum (K terms to one signal) are each other's adjoints,
so each is the other's backward pass and neither saves anything. A learned matrix takes the same
recurrences through autograd, step by step.
"""

import functools
from typing import Any

import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph import Graph, SparseMatrix, host
from pyg_spectral.graph.blocks import is_node_major, on_blocks
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.modes import widened, working_dtype
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_normalization
from pyg_spectral.graph.operator import operator_for

MAX_TERMS = 10_000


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
    return chebyshev_terms(matrix, widened(x), K).movedim(-2, 0).to(x.dtype)


def chebyshev_values(points: Tensor, K: int) -> Tensor:
    """Return `T_k(points)` as `[..., K]`, without gradients to the points."""
    table = chebvander(host.to_array(points.cpu().double()), K - 1)
    return torch.from_numpy(table).view(*points.shape, K).to(points).contiguous()


def chebyshev_terms(matrix: SparseMatrix, x: Tensor, K: int) -> Tensor:
    """Map `[..., N, C]` to `[..., N, K, C]`, whose term k is `T_k(matrix) @ x`."""
    # Single channels of a node-major signal are ready for a dense product term by term.
    by_term = x.size(-1) == 1 and is_node_major(x)
    return on_blocks(functools.partial(_terms, matrix, K=K, by_term=by_term), x)


def chebyshev_sum(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    """Map `[..., N, K, C]` to `sum_k T_k(matrix) @ terms[..., k, :]`."""
    return on_blocks(functools.partial(_sum, matrix), terms, node_dim=-3)


def _terms(matrix: SparseMatrix, x: Tensor, K: int, by_term: bool) -> Tensor:
    if matrix.is_learned:
        return torch.stack(_recur(matrix, x, [None] * (K - 1)), dim=2)
    return _Terms.apply(x, matrix, K, by_term)


def _sum(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    return _clenshaw(matrix, terms) if matrix.is_learned else _Sum.apply(terms, matrix)


def _recur(matrix: SparseMatrix, x: Tensor, buffers: Any) -> list[Tensor]:
    """Return `x` and one more term for each buffer."""
    terms = [x]
    for out in buffers:
        if len(terms) == 1:
            terms.append(matrix.step(x, out=out))
        else:
            terms.append(matrix.step(terms[-1], 2, [(-1, terms[-2])], out))
    return terms


def _clenshaw(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    """Run `b_k = terms_k + 2 A b_(k+1) - b_(k+2)` downwards; the last step takes A once."""
    *rest, last = terms.unbind(2)
    if not rest:
        return last.clone(memory_format=torch.contiguous_format)
    current, previous = last, None
    for k in reversed(range(len(rest))):
        addends = [(1.0, rest[k])] if previous is None else [(1.0, rest[k]), (-1.0, previous)]
        spare = None if previous is last else previous  # `last` is the caller's
        current, previous = matrix.step(current, 2 if k else 1, addends, spare), current
    return current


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
        _recur(matrix, x, rest)
        return terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Sum.apply(grad, ctx.matrix.t()), None, None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix, ctx.K = matrix, terms.size(2)
        return _clenshaw(matrix, terms)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Terms.apply(grad, ctx.matrix.t(), ctx.K, False), None
