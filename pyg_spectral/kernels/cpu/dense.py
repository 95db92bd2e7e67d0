"""Dense products, for the processors on which torch's BLAS leaves half the speed unused.

MKL does not use AVX-512 on AMD processors. There this kernel is twice as fast on the layers' thin
products; everywhere else, and for other shapes, the library does the work.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from pyg_spectral.kernels import portable
from pyg_spectral.kernels.cpu.runtime import (
    LIKE,
    Array,
    Kernel,
    inlined,
    kernel,
    launch,
    layouts,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import add_scaled, pointer, store, zeros
from pyg_spectral.kernels.memory import empty, materialised, with_adjacent_channels

_ROWS = 6  # 6 rows of 64 lanes fill 24 of the 32 registers
_PANEL = 32 * _ROWS  # rows, and
_DEPTH = 128  # terms that are worked on while they lie in the cache


@functools.cache
def _beats_blas() -> bool:
    is_amd = llvm.get_host_cpu_name().startswith("znver")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def dense_product(left: Tensor, right: Tensor, out: Tensor) -> None:
    if out.dtype == torch.float32 and _beats_blas() and out.numel() > 0 and left.size(2) > 0:
        # The kernel reads `right` along its rows. Transposing a large one costs more than all else.
        swaps = right.stride(2) != 1 and right.numel() > left.numel() + out.numel()
        if _try_kernel(*((right.mT, left.mT, out.mT) if swaps else (left, right, out))):
            return
    if out.size(2) < min(out.size(1), 16) and left.size(2) > 64 * out.size(1):
        swapped = out.new_empty(out.mT.shape)  # A narrow weight's gradient: a third of MKL's time.
        portable.dense_product(right.mT, left.mT, swapped)
        out.copy_(swapped.mT)
    else:
        portable.dense_product(left, right, out)


def _try_kernel(left: Tensor, right: Tensor, out: Tensor) -> bool:
    (blocks, rows, depth), width = left.shape, right.size(2)
    padding = -width % 16
    is_direct = padding == 0 and out.stride(2) == 1
    if rows < _ROWS or not (is_direct or min(rows, depth, width) >= 64):
        return False
    left, right = materialised(left), with_adjacent_channels(right)
    right = F.pad(right, (0, padding)) if padding else right
    target = out if is_direct else empty((blocks, rows, width + padding), out)
    args = layouts(left, right, target), LIKE[torch.float32], blocks, rows, depth, width + padding
    launch(_multiply, _multiply_threaded, out.numel() * depth // 16, *args)
    if not is_direct:
        out.copy_(target[..., :width])
    return True


def _tile(lanes: int) -> Kernel:
    """Return the code for `lanes` adjacent columns of a panel, `_ROWS` rows at a time."""

    @inlined
    def tile(data: Any, steps: Any, at: Any, rows: int, depth: int, adds: bool, column: int) -> int:
        a, b, out = data
        a_row, a_term, b_term, out_row = steps
        for row in range(0, rows, _ROWS):
            # Rows past the end repeat the last one, and store the same numbers again.
            r1, r2, r3 = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            r4, r5 = min(row + 4, rows - 1), min(row + 5, rows - 1)
            t0 = t1 = t2 = t3 = t4 = t5 = zeros(out, lanes)
            for term in range(depth):
                i, j = at[0] + term * a_term, at[1] + term * b_term + column
                t0 = add_scaled(b, j, a[i + row * a_row], t0)
                t1 = add_scaled(b, j, a[i + r1 * a_row], t1)
                t2 = add_scaled(b, j, a[i + r2 * a_row], t2)
                t3 = add_scaled(b, j, a[i + r3 * a_row], t3)
                t4 = add_scaled(b, j, a[i + r4 * a_row], t4)
                t5 = add_scaled(b, j, a[i + r5 * a_row], t5)
            j = at[2] + column
            if adds:
                t0 = add_scaled(out, j + row * out_row, 1, t0)
                t1 = add_scaled(out, j + r1 * out_row, 1, t1)
                t2 = add_scaled(out, j + r2 * out_row, 1, t2)
                t3 = add_scaled(out, j + r3 * out_row, 1, t3)
                t4 = add_scaled(out, j + r4 * out_row, 1, t4)
                t5 = add_scaled(out, j + r5 * out_row, 1, t5)
            store(out, j + row * out_row, t0)
            store(out, j + r1 * out_row, t1)
            store(out, j + r2 * out_row, t2)
            store(out, j + r3 * out_row, t3)
            store(out, j + r4 * out_row, t4)
            store(out, j + r5 * out_row, t5)
        return column + lanes

    return tile


_tile64, _tile32, _tile16 = map(_tile, (64, 32, 16))


@kernel
def _multiply(
    part: int,
    parts: int,
    layout: Array,
    like: Array,
    blocks: int,
    rows: int,
    depth: int,
    width: int,
) -> None:
    data = pointer(layout[0, 0], like), pointer(layout[1, 0], like), pointer(layout[2, 0], like)
    steps = layout[0, 2], layout[0, 3], layout[1, 2], layout[2, 2]
    start, stop = share(blocks * rows, part, parts)
    while start < stop:
        block, row = start // rows, start % rows
        count = min(_PANEL, rows - row, stop - start)
        for term in range(0, depth, _DEPTH):
            at = (
                block * layout[0, 1] + row * steps[0] + term * steps[1],
                block * layout[1, 1] + term * steps[2],
                block * layout[2, 1] + row * steps[3],
            )
            terms, column = min(_DEPTH, depth - term), np.int64(0)
            while column + 64 <= width:
                column = _tile64(data, steps, at, count, terms, term > 0, column)
            if width & 32:
                column = _tile32(data, steps, at, count, terms, term > 0, column)
            if width & 16:
                _tile16(data, steps, at, count, terms, term > 0, column)
        start += count


@threaded_kernel
def _multiply_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _multiply(np.int64(part), parts, *args)
