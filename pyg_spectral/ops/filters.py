"""A polynomial filter that mixes channels: three exact plans, and the choice among them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_spectral._modes import for_product, working_dtype
from pyg_spectral.ops.dense import matmul
from pyg_spectral.ops.eigenbasis import eigenbasis_filter
from pyg_spectral.ops.layout import is_node_major, on_rows
from pyg_spectral.ops.linear import linear, spreads_first
from pyg_spectral.ops.recurrence import polynomial_sum, polynomial_terms
from pyg_spectral.ops.traced import Matrix

# What the plans cost, in multiply-adds of a dense product; measured on graphs of 50 to 1,000 nodes.
_SPARSE_COST = 8  # one of a sparse product
_TERM_COST = 60  # writing one number of a term and reading it again
_DECOMPOSITION_COST = 10  # times N^3: an eighth of the true cost, since a graph is seldom used once
_MAX_RESPONSE = 1 << 24  # numbers in the eigenbasis plan's `[N, in, out]` matrices


def chebyshev_filter(
    matrix: Matrix, x: Tensor, weights: Sequence[Tensor], eigenbasis: bool
) -> Tensor:
    """Return `sum_k T_k(matrix) @ x @ weights[k].T`.

    The eigenbasis serves a small symmetric matrix under many signals, and the recurrence all else.
    """
    if eigenbasis and x.dim() > 2 and _eigenbasis_pays(matrix, x, len(weights), *weights[0].shape):
        out = eigenbasis_filter(matrix, x, torch.stack(list(weights)))
        if out is not None:
            return out
    return polynomial_filter(matrix, x, weights)


def polynomial_filter(
    matrix: Matrix, x: Tensor, weights: Sequence[Tensor], powers: bool = False
) -> Tensor:
    """Return `sum_k t_k(matrix) @ x @ weights[k].T`, for Chebyshev's terms or for powers.

    The recurrence runs on the cheaper side. On a tie that is the output, which keeps no terms for
    the backward pass. Sparse features are always mixed first.
    """
    K, (out_channels, in_channels) = len(weights), weights[0].shape
    if K == 1:
        return on_rows(linear, x, weights)
    if spreads_first(x, weights[0]):
        # With one channel, a node-major signal's terms are ready for the dense product as they lie.
        by_term = in_channels == 1 and is_node_major(x)
        terms = polynomial_terms(matrix, for_product(x), K, by_term, powers).to(x.dtype)
        return on_rows(_mix, terms, torch.cat(list(weights), 1).t(), node_dim=-3)
    terms = on_rows(linear, x, weights).unflatten(-1, (K, out_channels))
    return polynomial_sum(matrix, for_product(terms), powers).to(terms.dtype)


def _mix(terms: Tensor, weight: Tensor) -> Tensor:
    return matmul(terms.flatten(-2), weight)


def _eigenbasis_pays(matrix: Matrix, x: Tensor, K: int, outs: int, ins: int) -> bool:
    """Compare costs by sizes alone, so that the same call always takes the same plan."""
    nodes, signals = matrix.num_rows, math.prod(x.shape[:-2])
    sparse = _SPARSE_COST * matrix.num_entries + _TERM_COST * nodes
    recurrence = signals * ((K - 1) * min(ins, outs) * sparse + nodes * K * ins * outs)
    mixing = nodes * ins * outs * (signals + K + _TERM_COST)
    eigenbasis = signals * nodes * (nodes + _TERM_COST) * (ins + outs) + mixing
    return (
        K > 1
        and eigenbasis + _DECOMPOSITION_COST * nodes**3 < recurrence
        and nodes * ins * outs <= _MAX_RESPONSE
        and not matrix.needs_autograd
        and x.dtype == working_dtype(x)  # Half types would round every node into every other.
        and not torch.is_autocast_enabled(x.device.type)
    )
