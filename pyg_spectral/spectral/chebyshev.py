"""Chebyshev polynomials of a sparse matrix.

The basis (one signal to K terms) and the sum (K terms to one signal) are each other's adjoints,
so each is the other's backward pass and neither saves anything. A learned matrix takes the same
recurrences through autograd, step by step.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph import SparseMatrix
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.modes import widened
from pyg_spectral.spectral.dense import matmul

MAX_TERMS = 10_000


def chebyshev_filter(matrix: SparseMatrix, x: Tensor, weight: Tensor) -> Tensor:
    """Return `sum_k T_k(matrix) @ x @ weight[k].T` for a weight of shape `[K, out, in]`.

    The recurrence runs on the narrower side. On a tie that is the output, which keeps no terms
    for the backward pass.
    """
    K, out_channels, in_channels = weight.shape
    if in_channels < out_channels:
        terms = chebyshev_terms(matrix, widened(x), K).to(x.dtype)
        return matmul(terms.flatten(-2), weight.transpose(1, 2).flatten(0, 1))
    terms = matmul(x, weight.flatten(0, 1).t()).view(*x.shape[:-1], K, out_channels)
    return chebyshev_sum(matrix, widened(terms)).to(terms.dtype)


def chebyshev_terms(matrix: SparseMatrix, x: Tensor, K: int) -> Tensor:
    """Map `[..., N, C]` to `[..., N, K, C]`, whose term k is `T_k(matrix) @ x`."""
    return on_blocks(functools.partial(_terms, matrix, K=K), x)


def chebyshev_sum(matrix: SparseMatrix, terms: Tensor) -> Tensor:
    """Map `[..., N, K, C]` to `sum_k T_k(matrix) @ terms[..., k, :]`."""
    return on_blocks(functools.partial(_sum, matrix), terms, node_dim=-3)


def _terms(matrix: SparseMatrix, x: Tensor, K: int) -> Tensor:
    if matrix.is_learned:
        return torch.stack(_recur(matrix, x, [None] * (K - 1)), dim=2)
    return _Terms.apply(x, matrix, K)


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
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, K: int) -> Tensor:
        ctx.matrix = matrix
        terms = kernels.empty((*x.shape[:2], K, x.size(2)), x)
        first, *rest = terms.unbind(2)
        first.copy_(x)
        _recur(matrix, x, rest)
        return terms

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Sum.apply(grad, ctx.matrix.t()), None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, terms: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix, ctx.K = matrix, terms.size(2)
        return _clenshaw(matrix, terms)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Terms.apply(grad, ctx.matrix.t(), ctx.K), None
