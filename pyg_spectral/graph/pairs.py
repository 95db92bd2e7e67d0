"""User-item pairs, with both sides numbered from 0."""

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral._checks import check_count, check_edge_shape, check_range, inferred_count
from pyg_spectral.graph.formats import plain


def count_sides(
    pairs: Tensor, num_users: int | None, num_items: int | None, name: str = "pairs"
) -> tuple[int, int]:
    """Check `[2, E]` pairs and return the numbers of users and items."""
    if not isinstance(pairs, Tensor) or pairs.layout != torch.strided:
        raise TypeError(f"'{name}' must be a dense [2, E] tensor (got {type(pairs).__name__})")
    check_edge_shape(pairs, name)
    counts = []
    for ids, count, side in zip(
        plain(pairs), (num_users, num_items), ("users", "items"), strict=True
    ):
        if count is None:
            count = inferred_count(ids, f"num_{side}")
        counts.append(check_count(count, f"num_{side}"))
        check_range(ids, counts[-1], name, side)
    check_count(sum(counts), "num_users + num_items")
    return counts[0], counts[1]


def pair_keys(pairs: Tensor) -> Tensor:
    """Return the distinct `user << 32 | item` of checked pairs, ascending."""
    pairs = plain(pairs).long()
    return kernels.backend(pairs).pair_keys(pairs)
