"""Dropout whose mask is a hash of the seed and each element's index, so it is never stored."""

from typing import Any

import numpy as np
from numba import prange, uint32, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import (
    LIKE,
    Array,
    inlined,
    kernel,
    launch,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import pointer, scaled, store
from pyg_spectral.kernels.memory import empty, materialised

_RUN = 1 << 12  # elements that share a pair of 32-bit keys


def dropout(x: Tensor, p: float, seed: int) -> Tensor:
    """Zero each element with probability p, and scale the others by `1 / (1 - p)`."""
    x, out = materialised(x).contiguous(), empty(x.shape, x)
    signals = x.data_ptr(), out.data_ptr(), LIKE[x.dtype], x.numel()
    threshold = min(round(p * 2**32), 2**32 - 1)
    launch(_drop, _drop_threaded, x.numel(), *signals, seed, threshold, 1 / (1 - p))
    return out


@inlined
def _keys(seed: int, run: int) -> int:
    """SplitMix64."""
    z = uint64(seed) + uint64(run + 1) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@inlined
def _hash(index: int, first_key: int, second_key: int) -> int:
    """Wellons's 32-bit mixer, keyed. Each step is cast back, so that 16 fit a vector register."""
    z = uint32(uint32(index) * uint32(0x9E3779B1) + first_key)
    z = uint32(uint32(z ^ (z >> uint32(16))) * uint32(0x21F0AAAD))
    z = uint32(z ^ second_key)
    z = uint32(uint32(z ^ (z >> uint32(15))) * uint32(0x735A2D97))
    return uint32(z ^ (z >> uint32(15)))


@kernel
def _drop(
    part: int,
    parts: int,
    x_address: int,
    out_address: int,
    like: Array,
    count: int,
    seed: int,
    threshold: int,
    scale: float,
) -> None:
    x, out = pointer(x_address, like), pointer(out_address, like)
    start, stop = share((count + _RUN - 1) // _RUN, part, parts)
    for run in range(start, stop):
        keys, first = _keys(seed, run), run * _RUN
        first_key, second_key = uint32(keys), uint32(keys >> uint64(32))
        for i in range(min(_RUN, count - first)):
            is_kept = _hash(i, first_key, second_key) >= uint32(threshold)
            store(out, first + i, scaled(x, first + i, scale if is_kept else 0.0))


@threaded_kernel
def _drop_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _drop(np.int64(part), parts, *args)
