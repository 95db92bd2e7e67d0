"""The sparse product with its fused step, and its gradient with respect to the entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import prange, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import (
    Array,
    Kernel,
    as_array,
    inlined,
    kernel,
    launch,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import add_scaled, prefetch, store, zeros
from pyg_spectral.kernels.portable import Addend

_LOOKAHEAD = 16  # entries between a row's prefetch and its use
_ROW_COST = 4  # a row's fixed cost, in entries, when rows are shared out among threads


def product(
    offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    x: Tensor,
    out: Tensor,
    scale: float,
    addends: Sequence[Addend],
) -> None:
    blocks, num_rows, width = out.shape
    # An absent addend has coefficient 0 and is never read.
    signals = [_flatten(signal) for signal in (x, out, *(signal for _, signal in addends))]
    signals += [signals[1]] * (4 - len(signals))
    coefficients = [scale, *(coefficient for coefficient, _ in addends), 0, 0]
    launch(
        _product,
        _product_threaded,
        blocks * width * (len(columns) + num_rows),
        as_array(offsets),
        as_array(columns),
        as_array(values),
        *(array for array, _ in signals),
        np.array([strides for _, strides in signals]),
        np.array(coefficients, dtype=signals[0][0].dtype),
        blocks,
        width,
    )


def _flatten(signal: Tensor) -> tuple[Array, tuple[int, ...]]:
    """Return a signal's memory and its block and row strides: one kernel then fits every view."""
    if signal.stride(2) != 1 and signal.size(2) != 1:
        signal = signal.contiguous()
    if signal.is_contiguous():
        return as_array(signal).reshape(-1), signal.stride()[:2]
    span = 1 + sum(
        (size - 1) * step for size, step in zip(signal.shape, signal.stride(), strict=True)
    )
    return as_array(signal.as_strided((span,), (1,))), signal.stride()[:2]


def _tile(lanes: int) -> Kernel:
    """Return the code for `lanes` adjacent channels of one output row."""

    @inlined
    def tile(matrix: Any, signals: Any, at: Any, coefficients: Any, channel: int) -> int:
        columns, values, first, last, stride = matrix
        x, out, y, z = signals
        scale, y_scale, z_scale = coefficients
        start, final = at[0] + channel, uint64(len(columns) - 1)
        total = zeros(x, lanes)
        for entry in range(uint64(first), uint64(last)):  # Unsigned: no negative-index handling.
            if lanes >= 8:
                ahead = start + columns[min(entry + uint64(_LOOKAHEAD), final)] * stride
                for line in range(0, lanes, 64 // x.itemsize):
                    prefetch(x, ahead + line)
            total = add_scaled(x, start + columns[entry] * stride, scale * values[entry], total)
        if y_scale != 0:
            total = add_scaled(y, at[2] + channel, y_scale, total)
        if z_scale != 0:
            total = add_scaled(z, at[3] + channel, z_scale, total)
        store(out, at[1] + channel, total)
        return channel + lanes

    return tile


_tile64, _tile32, _tile16, _tile8, _tile4, _tile2, _tile1 = map(_tile, (64, 32, 16, 8, 4, 2, 1))


@inlined
def _row_at(offsets: Array, cost: int) -> int:
    """Return the first row whose predecessors together cost at least `cost`."""
    low, high = 0, len(offsets) - 1
    while low < high:
        middle = (low + high) // 2
        if offsets[middle] + _ROW_COST * middle < cost:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _product(
    part: int,
    parts: int,
    offsets: Array,
    columns: Array,
    values: Array,
    x: Array,
    out: Array,
    y: Array,
    z: Array,
    strides: Array,
    coefficients: Array,
    blocks: int,
    width: int,
) -> None:
    block_cost = len(columns) + _ROW_COST * (len(offsets) - 1)
    start, stop = share(blocks * block_cost, part, parts)
    signals, scales = (x, out, y, z), (coefficients[0], coefficients[1], coefficients[2])
    x_step, out_step, y_step, z_step = strides[0, 1], strides[1, 1], strides[2, 1], strides[3, 1]
    for block in range(blocks):
        done = block * block_cost
        x_at, out_at = block * strides[0, 0], block * strides[1, 0]
        y_at, z_at = block * strides[2, 0], block * strides[3, 0]
        for row in range(_row_at(offsets, start - done), _row_at(offsets, stop - done)):
            matrix = (columns, values, offsets[uint64(row)], offsets[uint64(row + 1)], x_step)
            at = (x_at, out_at + row * out_step, y_at + row * y_step, z_at + row * z_step)
            channel = np.int64(0)
            while channel + 64 <= width:
                channel = _tile64(matrix, signals, at, scales, channel)
            if width & 32:
                channel = _tile32(matrix, signals, at, scales, channel)
            if width & 16:
                channel = _tile16(matrix, signals, at, scales, channel)
            if width & 8:
                channel = _tile8(matrix, signals, at, scales, channel)
            if width & 4:
                channel = _tile4(matrix, signals, at, scales, channel)
            if width & 2:
                channel = _tile2(matrix, signals, at, scales, channel)
            if width & 1:
                _tile1(matrix, signals, at, scales, channel)


@threaded_kernel
def _product_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _product(np.int64(part), parts, *args)


def entry_products(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    out = left.new_zeros(len(rows))
    arrays = map(as_array, (rows, columns, left, right, out))
    work = len(rows) * left.size(0) * left.size(2)
    launch(_entry_products, _entry_products_threaded, work, *arrays)
    return out


def _entry_products_source(
    part: int, parts: int, rows: Array, columns: Array, left: Array, right: Array, out: Array
) -> None:
    start, stop = share(len(rows), part, parts)
    for block in range(len(left)):
        for entry in range(uint64(start), uint64(stop)):
            row, column, total = uint64(rows[entry]), uint64(columns[entry]), out[entry]
            for channel in range(left.shape[2]):
                total += left[block, row, channel] * right[block, column, channel]
            out[entry] = total


# Reassociation lets the inner product be vectorised; infinities and NaN keep their meaning.
_entry_products = kernel(_entry_products_source, fastmath={"reassoc", "contract"})


@threaded_kernel
def _entry_products_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _entry_products(np.int64(part), parts, *args)
