"""Dropout of large tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral._modes import is_eager

_LEVELS = 1 << 16


def dropout(x: Tensor, share: float, training: bool = True) -> Tensor:
    """`F.dropout`, whose CPU version spends most of its time on one random draw per element.

    Here a draw decides four elements, so `share` is rounded to a multiple of 2^-16.
    """
    if not (training and share > 0 and kernels.is_on_host(x) and is_eager()):
        return F.dropout(x, share, training)
    dropped = min(round(share * _LEVELS), _LEVELS - 1)
    draws = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - _LEVELS // 2
    return x * kept.to(x.dtype).mul_(_LEVELS / (_LEVELS - dropped))
