"""The three exact ways to apply a Chebyshev filter, and the choice among them."""

import math

import torch
from torch import Tensor

from pyg_spectral.graph import Matrix
from pyg_spectral.graph.blocks import is_node_major, on_rows
from pyg_spectral.graph.modes import widened, working_dtype
from pyg_spectral.spectral.chebyshev import chebyshev_sum, chebyshev_terms
from pyg_spectral.spectral.dense import matmul
from pyg_spectral.spectral.eigenbasis import eigenbasis_filter

# What the plans cost, in multiply-adds of a dense product; measured on graphs of 50 to 1,000 nodes.
_SPARSE_COST = 8  # one of a sparse product
_TERM_COST = 60  # writing one number of a term and reading it again
_DECOMPOSITION_COST = 10  # times N^3: an eighth of the true cost, since a graph is seldom used once
_MAX_RESPONSE = 1 << 24  # numbers in the eigenbasis plan's `[N, in, out]` matrices


def chebyshev_filter(matrix: Matrix, x: Tensor, weight: Tensor, eigenbasis: bool) -> Tensor:
    """Return `sum_k T_k(matrix) @ x @ weight[k].T` for a weight of shape `[K, out, in]`.

    There are three exact plans. The eigenbasis serves a small symmetric matrix under many signals.
    Otherwise the recurrence runs on the narrower side; on a tie that is the output, which keeps no
    terms for the backward pass.
    """
    K, out_channels, in_channels = weight.shape
    if eigenbasis and _eigenbasis_pays(matrix, x, weight):
        out = eigenbasis_filter(matrix, x, weight)
        if out is not None:
            return out
    if in_channels < out_channels:
        # Single channels of a node-major signal are ready for the dense product term by term.
        by_term = in_channels == 1 and is_node_major(x)
        terms, mix = chebyshev_terms(matrix, widened(x), K, by_term), weight.mT.flatten(0, 1)
        return on_rows(lambda t: matmul(t.to(x.dtype).flatten(-2), mix), terms, node_dim=-3)
    terms = on_rows(lambda rows: matmul(rows, weight.flatten(0, 1).t()), x)
    return chebyshev_sum(matrix, widened(terms.unflatten(-1, (K, out_channels)))).to(terms.dtype)


def _eigenbasis_pays(matrix: Matrix, x: Tensor, weight: Tensor) -> bool:
    """Compare costs by sizes alone, so that the same call always takes the same plan."""
    (K, outs, ins), nodes, signals = weight.shape, matrix.num_rows, math.prod(x.shape[:-2])
    sparse = _SPARSE_COST * matrix.num_entries + _TERM_COST * nodes
    recurrence = signals * ((K - 1) * min(ins, outs) * sparse + nodes * K * ins * outs)
    mixing = nodes * ins * outs * (signals + K + _TERM_COST)
    eigenbasis = signals * nodes * (nodes + _TERM_COST) * (ins + outs) + mixing
    return (
        eigenbasis + _DECOMPOSITION_COST * nodes**3 < recurrence
        and nodes * ins * outs <= _MAX_RESPONSE
        and not matrix.is_stepwise
        and x.dtype == working_dtype(x)  # Half types would round every node into every other.
        and not torch.is_autocast_enabled(x.device.type)
    )
