"""The nodes of a training batch, without waiting for a device or reading a traced tensor."""

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph.checks import check_range
from pyg_spectral.graph.modes import is_eager, is_transformed, kernels_are_usable


def checked_nodes(index: Tensor, count: int, name: str) -> Tensor:
    """Return indices that are in [0, count). Off the host a wrong one fails as it does in torch."""
    if torch.compiler.is_compiling() and kernels_are_usable():
        return _checked_copy(index, count, name)
    _check(index, count, name)
    return index


def _check(index: Tensor, count: int, name: str) -> None:
    if kernels.is_on_host(index) or not is_eager():
        check_range(index, count, name)
    else:
        fits = ((index >= 0) & (index < count)).all()
        torch._assert_async(fits, f"'{name}' holds an index outside the {count} nodes")


@torch.library.custom_op("pyg_spectral::checked_nodes", mutates_args=())
def _checked_copy(index: Tensor, count: int, name: str) -> Tensor:
    _check(index, count, name)
    return index.clone(memory_format=torch.contiguous_format)


_checked_copy.register_fake(lambda index, count, name: index.new_empty(index.shape))


def needed_nodes(pairs: Tensor, num_nodes: int) -> tuple[Tensor | None, Tensor]:
    """Return distinct nodes that cover the pairs, and their places there; or None for all nodes."""
    is_compiled = kernels_are_usable() and not is_transformed() and not is_eager()
    pays = is_eager() or (is_compiled and 4 * pairs.numel() <= num_nodes)
    if not (pays and kernels.is_on_host(pairs)):  # A device would have to report the rows' sizes.
        return None, pairs
    flat = pairs.flatten().long()
    needed = flat.new_zeros(num_nodes, dtype=torch.bool).index_fill_(0, flat, True)
    if is_eager():
        nodes = needed.nonzero().squeeze(1)
        if 4 * len(nodes) > num_nodes:
            return None, pairs
        place = nodes.new_empty(num_nodes)
        place.index_copy_(0, nodes, torch.arange(len(nodes), device=nodes.device))
    else:  # The count must not depend on values, so the last other nodes fill up for the repeats.
        ranks, everyone = needed.cumsum(0), torch.arange(num_nodes, device=flat.device)
        place = torch.where(needed, ranks - 1, num_nodes - 1 - (everyone - ranks))
        nodes = torch.empty_like(everyone).scatter(0, place, everyone)[: flat.size(0)]
    return nodes, place.index_select(0, flat).view(2, -1)
