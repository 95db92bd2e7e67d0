"""Between the caller's `[..., N, C]` signals and the kernels' `[B, N, C]` blocks.

A `[B, N, C]` signal may lie node-major in memory, as a transposed `[N, B, C]`. It is then one wide
`[N, B C]` block as it stands. Results keep that order, so a model pays for it only once.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

_NARROW = 16  # channels that fill a cache line; a narrower batch is folded into the channels


def node_major(x: Tensor) -> Tensor:
    """Return an equal `[B, N, C]` signal that lies node-major."""
    return x.transpose(0, 1).contiguous().transpose(0, 1)


def is_node_major(x: Tensor, node_dim: int = -2) -> bool:
    is_batch = x.dim() == 1 - node_dim and x.size(0) > 1 and x.size(1) > 1
    return is_batch and 0 < x.stride(0) < x.stride(1)


def on_rows(function: Callable[..., Tensor], x: Tensor, *args: Any, node_dim: int = -2) -> Tensor:
    """Apply a function that treats all nodes and signals alike, in their order in memory."""
    if x.dim() > -node_dim and is_node_major(x, node_dim):
        return function(x.transpose(0, 1), *args).transpose(0, 1)
    return function(x, *args)


def on_blocks(function: Callable[[Tensor], Tensor], x: Tensor, node_dim: int = -2) -> Tensor:
    """Apply a function of `[N, ..., C]` or `[B, N, ..., C]` whose channels are independent."""
    if x.dim() == -node_dim:
        return function(x)
    if is_node_major(x, node_dim):
        return _folded(function, x)
    leading = x.shape[:node_dim]
    x = x.reshape(math.prod(leading), *x.shape[node_dim:])
    out = (
        _folded(function, x).contiguous() if x.size(0) > 1 and x.size(-1) < _NARROW else function(x)
    )
    return out.view(*leading, *out.shape[1:])


def _folded(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    out = function(x.movedim(0, -2).flatten(-2))
    return out.unflatten(-1, (x.size(0), x.size(-1))).movedim(-2, 0)
