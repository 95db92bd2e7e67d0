"""How Triton's kernels are tiled and launched.

Every address is computed in 64 bits, and each output number is written once, by one program, so
there are no atomics and results repeat to the bit.
"""

import contextlib
import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

IS_INTERPRETED = bool(triton.knobs.runtime.interpret)

TILE = 2048  # numbers that a program holds at once: 16 for each thread of its four warps


def power_of_two(count: int, most: int) -> int:
    """Return the least power of two that covers `count`, up to `most`."""
    return min(1 << max(count - 1, 0).bit_length(), most)


def tiles(count: int, size: int) -> int:
    return -(-count // size)


def accumulator(x: Tensor) -> Any:
    return tl.float64 if x.dtype == torch.float64 else tl.float32


def launch(kernel: Any, counts: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Run one program for each tile. They lie on one axis, since CUDA's others end at 65,535."""
    if (programs := math.prod(counts)) > 0:
        with torch.cuda.device(args[0].device) if args[0].is_cuda else contextlib.nullcontext():
            kernel[programs,](*args, **constants)


@triton.jit
def place(count, width, COUNT: tl.constexpr, CHANNELS: tl.constexpr):
    """Return this program's block, its first of `count` rows, and its channels."""
    program = tl.program_id(0).to(tl.int64)
    # Not `tl.cdiv`, whose sum overflows 32 bits near the largest count.
    channel_tiles, row_tiles = (width - 1) // CHANNELS + 1, (count - 1) // COUNT + 1
    channels = program % channel_tiles * CHANNELS + tl.arange(0, CHANNELS)
    program = program // channel_tiles
    return program // row_tiles, program % row_tiles * COUNT, channels
