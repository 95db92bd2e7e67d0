"""Allocation of the kernels' outputs."""

import ctypes
import mmap
from collections.abc import Sequence

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)  # Linux only
_LIBC = None if _ADVICE is None else ctypes.CDLL(None)


def empty(shape: Sequence[int], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return an uninitialised tensor, on huge pages where the system grants them.

    Faulting in a large fresh tensor 4 KiB at a time takes longer than the product that fills it.
    """
    out = like.new_empty(shape, dtype=dtype)
    if _LIBC is not None and out.is_cpu and out.nbytes >= 2 * _HUGE_PAGE:
        skip = -out.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(out.data_ptr() + skip), ctypes.c_size_t(out.nbytes - skip)
        _LIBC.madvise(start, length, _ADVICE)
    return out
