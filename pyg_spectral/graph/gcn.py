"""The entries of PyG's `gcn_norm`, whose self-loops depend on the graph's format."""

import torch
from torch import Tensor

from pyg_spectral.graph.normalization import degree, inverse_root


def gcn_entries(
    edges: Tensor, weight: Tensor, size: tuple[int, int], axis: int, loops: str | None, fill: float
) -> Tensor:
    """Return `D^-1/2 (A + loops) D^-1/2` for each edge, and then for the diagonal if it has loops.

    A loop of weight `fill` is `"added"` to each node's own, `"replaces"` them, or is given to the
    `"remaining"` nodes, while the others keep the last of theirs.
    """
    source, target = edges.unbind()
    diagonal = weight.new_full((size[0],), fill if loops else 0.0)
    if loops in ("remaining", "replaces"):
        is_loop = source == target
        if loops == "remaining":
            diagonal = diagonal.index_put((source[is_loop],), weight[is_loop])
        weight = weight.masked_fill(is_loop, 0)
    scale = inverse_root(degree(target if axis else source, weight, size[0]) + diagonal)
    entries = scale.index_select(0, source) * weight * scale.index_select(0, target)
    return torch.cat([entries, scale * diagonal * scale]) if loops else entries
