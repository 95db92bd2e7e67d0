"""Dense products, for the processors on which torch's BLAS leaves half the speed unused.

MKL does not use AVX-512 on AMD processors. There this kernel is up to twice as fast on the layers'
thin products; everywhere else, the library does the work.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import torch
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
from pyg_spectral.kernels.cpu.vector import (
    load_first,
    multiply_add,
    pointer,
    prefetch,
    store_first,
    zeros,
)
from pyg_spectral.kernels.memory import materialised, with_adjacent_channels

_ROWS = 6  # 6 rows of 64 lanes fill 24 of the 32 registers
_PANEL = 32 * _ROWS  # rows, and
_DEPTH = 128  # terms that are worked on while they lie in the cache


@functools.cache
def _beats_blas() -> bool:
    is_amd = llvm.get_host_cpu_name().startswith("znver")
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


def dense_product(left: Tensor, right: Tensor, out: Tensor) -> None:
    (blocks, rows, depth), width = left.shape, right.size(2)
    # The kernel reads `right` along its rows. Transposing a large one costs more than all else.
    is_transposed = right.stride(2) != 1 and right.numel() > left.numel() + out.numel()
    uses_kernel = out.dtype == torch.float32 and _beats_blas() and out.numel() * depth > 0
    if is_transposed if uses_kernel else width < min(rows, 16) and depth > 64 * rows:
        # For MKL, this cuts the time of a narrow weight's gradient to a third.
        swapped = out.new_empty(out.mT.shape)
        (dense_product if uses_kernel else portable.dense_product)(right.mT, left.mT, swapped)
        out.copy_(swapped.mT)
    elif uses_kernel and out.stride(2) == 1:
        left, right = materialised(left), with_adjacent_channels(right)
        args = layouts(left, right, out), LIKE[torch.float32], blocks, rows, depth, width
        launch(_multiply, _multiply_threaded, out.numel() * depth // 16, *args)
    else:
        portable.dense_product(left, right, out)


def _tile(lanes: int) -> Kernel:
    """Return the code for up to `lanes` adjacent columns of a panel, `_ROWS` rows at a time."""

    @inlined
    def tile(data: Any, steps: Any, at: Any, rows: int, depth: int, adds: bool, width: int) -> None:
        a, b, out = data
        a_row, a_term, b_term, out_row = steps
        for row in range(0, rows, _ROWS):
            # Rows past the end repeat the last one, and store the same numbers again.
            r1, r2, r3 = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
            r4, r5 = min(row + 4, rows - 1), min(row + 5, rows - 1)
            t0 = t1 = t2 = t3 = t4 = t5 = zeros(out, lanes)
            for term in range(depth):
                i, j = at[0] + term * a_term, at[1] + term * b_term
                if a_term != 1:  # A weight's gradient jumps through memory; fetch the next terms.
                    prefetch(a, i + _DEPTH * a_term + row, 1)
                    prefetch(b, j + _DEPTH * b_term + 16 * (row // _ROWS % 4), 1)
                vector = load_first(b, j, lanes, width)
                t0 = multiply_add(a[i + row * a_row], vector, t0)
                t1 = multiply_add(a[i + r1 * a_row], vector, t1)
                t2 = multiply_add(a[i + r2 * a_row], vector, t2)
                t3 = multiply_add(a[i + r3 * a_row], vector, t3)
                t4 = multiply_add(a[i + r4 * a_row], vector, t4)
                t5 = multiply_add(a[i + r5 * a_row], vector, t5)
            j = at[2]
            if adds:
                t0 = multiply_add(1, load_first(out, j + row * out_row, lanes, width), t0)
                t1 = multiply_add(1, load_first(out, j + r1 * out_row, lanes, width), t1)
                t2 = multiply_add(1, load_first(out, j + r2 * out_row, lanes, width), t2)
                t3 = multiply_add(1, load_first(out, j + r3 * out_row, lanes, width), t3)
                t4 = multiply_add(1, load_first(out, j + r4 * out_row, lanes, width), t4)
                t5 = multiply_add(1, load_first(out, j + r5 * out_row, lanes, width), t5)
            store_first(out, j + row * out_row, t0, width)
            store_first(out, j + r1 * out_row, t1, width)
            store_first(out, j + r2 * out_row, t2, width)
            store_first(out, j + r3 * out_row, t3, width)
            store_first(out, j + r4 * out_row, t4, width)
            store_first(out, j + r5 * out_row, t5, width)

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
    (start, stop), first, last = share(blocks * rows, part, parts), 0, (width + 63) // 64
    if width >= blocks * rows and last >= parts:  # Each thread reads less if they share columns.
        start, stop, (first, last) = 0, blocks * rows, share(last, part, parts)
    while start < stop:
        block, row = start // rows, start % rows
        count = min(_PANEL, rows - row, stop - start)
        for term in range(0, depth, _DEPTH):
            for column in range(64 * first, 64 * last, 64):
                at = (
                    block * layout[0, 1] + row * steps[0] + term * steps[1],
                    block * layout[1, 1] + term * steps[2] + column,
                    block * layout[2, 1] + row * steps[3] + column,
                )
                terms, columns = min(_DEPTH, depth - term), width - column
                if columns > 48:
                    _tile64(data, steps, at, count, terms, term > 0, columns)
                    continue
                if columns > 16:
                    _tile32(data, steps, at, count, terms, term > 0, columns)
                    at, columns = (at[0], at[1] + 32, at[2] + 32), columns - 32
                if columns > 0:
                    _tile16(data, steps, at, count, terms, term > 0, columns)
        start += count


@threaded_kernel
def _multiply_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _multiply(np.int64(part), parts, *args)
