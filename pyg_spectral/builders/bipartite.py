"""The user-item graph of LightGCN and NGCF."""

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph.normalization import with_loops
from pyg_spectral.graph.pairs import count_sides, pair_keys


def bipartite_adjacency(
    pairs: Tensor,
    num_users: int | None = None,
    num_items: int | None = None,
    self_loops: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return `S = D^-1/2 [[0, R], [R^T, 0]] D^-1/2`, in which item i is node `num_users + i`.

    The edges are sorted, and a pair that is given twice counts once. The weights are normalised
    already, so pass them to `LightGCNConv(normalize=False)`, or pass only the edges.

    Args:
        pairs: `[2, E]` users and items, both numbered from 0.
        num_users: By default, the largest user plus one.
        num_items: By default, the largest item plus one.
        self_loops: Return NGCF's `S + I`, with the loops listed last.

    Example:
        >>> edge_index, edge_weight = bipartite_adjacency(torch.tensor([[0, 0], [0, 1]]))
        >>> edge_index.tolist(), edge_weight
        ([[0, 0, 1, 2], [1, 2, 0, 0]], tensor([0.7071, 0.7071, 0.7071, 0.7071]))
    """
    num_users, num_items = count_sides(pairs, num_users, num_items)
    num_nodes = num_users + num_items
    keys = pair_keys(pairs)
    keys += num_users
    dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
    edge_index, weight = kernels.backend(keys).mirrored_pairs(keys, num_nodes, dtype)
    if self_loops:
        edge_index = with_loops(edge_index, num_nodes)
        weight = torch.cat([weight, weight.new_ones(num_nodes)])
    return edge_index, weight
