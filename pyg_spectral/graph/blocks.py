"""Between the caller's `[..., N, C]` signals and the kernels' `[B, N, C]` blocks."""

import math
from collections.abc import Callable

from torch import Tensor

_NARROW = 16  # channels that fill a cache line; a narrower batch is folded into the channels


def on_blocks(function: Callable[[Tensor], Tensor], x: Tensor, node_dim: int = -2) -> Tensor:
    """Apply a function of `[B, N, ..., C]` that treats blocks and channels independently."""
    if x.dim() == -node_dim:
        return function(x.unsqueeze(0)).squeeze(0)
    leading, width = x.shape[:node_dim], x.size(-1)
    count = math.prod(leading)
    x = x.reshape(count, *x.shape[node_dim:])
    if count > 1 and width < _NARROW:
        folded = function(x.movedim(0, -2).flatten(-2).unsqueeze(0))
        out = folded.squeeze(0).unflatten(-1, (count, width)).movedim(-2, 0).contiguous()
    else:
        out = function(x)
    return out.view(*leading, *out.shape[1:])
