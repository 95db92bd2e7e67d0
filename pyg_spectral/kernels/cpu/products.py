"""The sparse product with its fused step, and its gradient with respect to the entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import config, prange, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import (
    LIKE,
    Array,
    Kernel,
    as_array,
    inlined,
    kernel,
    launch,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import add_scaled, pointer, prefetch, store, zeros
from pyg_spectral.kernels.memory import with_adjacent_channels
from pyg_spectral.kernels.portable import Addend, Rows

_ROW_COST = 4  # a row's fixed cost, in entries, when rows are shared out among threads


def product(
    rows: Rows, values: Tensor, x: Tensor, out: Tensor, scale: float, addends: Sequence[Addend]
) -> None:
    if config.BOUNDSCHECK:  # Numba cannot check the raw pointers below.
        _check_bounds(rows, x, out, addends)
    # An absent addend has coefficient 0 and is never read.
    (y_scale, y), (z_scale, z), *_ = *addends, (0, out), (0, out)
    signals = [x, out, y, z]  # Any copies must outlive the kernel, which gets only addresses.
    layout: list[int] = []
    for place, signal in enumerate(signals):
        address, strides = signal.data_ptr(), signal.stride()
        if strides[-1] != 1 or address == 0 or signal.is_neg():
            signal = signals[place] = with_adjacent_channels(signal)
            address, strides = signal.data_ptr(), signal.stride()
        layout += address, strides[0], strides[-2]
    shape = out.shape
    blocks, width = shape[0] if len(shape) == 3 else 1, shape[-1]
    launch(
        _product,
        _product_threaded,
        blocks * width * (values.numel() + shape[-2]),
        rows.offsets.numpy(),
        rows.columns.numpy(),
        values.numpy(),
        np.array(layout, np.int64).reshape(4, 3),
        LIKE[x.dtype],
        float(scale),
        float(y_scale),
        float(z_scale),
        blocks,
        width,
    )


def _check_bounds(rows: Rows, x: Tensor, out: Tensor, addends: Sequence[Addend]) -> None:
    inside = ((rows.columns >= 0) & (rows.columns < x.size(-2))).all()
    fits = x.shape[:-2] == out.shape[:-2] and x.size(-1) == out.size(-1)
    fits &= all(y.shape == out.shape for _, y in addends)
    assert inside and fits and len(rows.offsets) == out.size(-2) + 1, "out of bounds"  # noqa: PT018


def _rows(lanes: int) -> Kernel:
    """Return the code for some output rows of `lanes` to `2 * lanes` channels, or more for 32.

    Two vectors cover the channels, from both ends, so any width takes one walk along a row.
    """
    # Entries between a neighbour's prefetch and its use. On a graph beyond the cache, half or twice
    # these take up to 30% longer, and none at all twice as long.
    lookahead, both = 48 if lanes == 32 else 96, 2 * lanes

    @inlined
    def tile(matrix: Any, signals: Any, at: Any, scales: Any, channel: int, shift: int) -> None:
        columns, values, first, last, stride = matrix
        x, out, y, z = signals
        scale, y_scale, z_scale = scales
        start, final = at[0] + channel, uint64(len(columns) - 1)
        low = high = zeros(x, lanes)
        for entry in range(uint64(first), uint64(last)):  # Unsigned: no negative-index handling.
            if lanes >= 2:
                ahead = start + columns[min(entry + uint64(lookahead), final)] * stride
                prefetch(x, ahead, both)
                if stride % min(both, 16):  # Such rows straddle one more cache line.
                    prefetch(x, ahead + shift + lanes - 1, 1)
            source, weight = start + columns[entry] * stride, scale * values[entry]
            low = add_scaled(x, source, weight, low)
            high = add_scaled(x, source + shift, weight, high)
        if y_scale != 0:
            low = add_scaled(y, at[2] + channel, y_scale, low)
            high = add_scaled(y, at[2] + channel + shift, y_scale, high)
        if z_scale != 0:
            low = add_scaled(z, at[3] + channel, z_scale, low)
            high = add_scaled(z, at[3] + channel + shift, z_scale, high)
        store(out, at[1] + channel, low)
        store(out, at[1] + channel + shift, high)

    @inlined
    def rows(matrix: Any, signals: Any, layout: Array, scales: Any, block: int, span: Any) -> None:
        (offsets, columns, values), (start, stop, width) = matrix, span
        x_step, out_step, y_step, z_step = layout[0, 2], layout[1, 2], layout[2, 2], layout[3, 2]
        x_at, out_at = block * layout[0, 1], block * layout[1, 1]
        y_at, z_at = block * layout[2, 1], block * layout[3, 1]
        for row in range(start, stop):
            entries = columns, values, offsets[uint64(row)], offsets[uint64(row + 1)], x_step
            at = x_at, out_at + row * out_step, y_at + row * y_step, z_at + row * z_step
            channel = np.int64(0)
            while lanes == 32 and width - channel > 64:
                size = 64 if width - channel >= 96 else 32  # It leaves at least 32.
                tile(entries, signals, at, scales, channel, size - 32)
                channel += size
            tile(entries, signals, at, scales, channel, width - channel - lanes)

    return rows


_rows32, _rows16, _rows8, _rows4, _rows2, _rows1 = map(_rows, (32, 16, 8, 4, 2, 1))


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
    layout: Array,
    like: Array,
    scale: float,
    y_scale: float,
    z_scale: float,
    blocks: int,
    width: int,
) -> None:
    block_cost = len(columns) + _ROW_COST * (len(offsets) - 1)
    start, stop = share(blocks * block_cost, part, parts)
    x, out = pointer(layout[0, 0], like), pointer(layout[1, 0], like)
    signals = x, out, pointer(layout[2, 0], like), pointer(layout[3, 0], like)
    scales = values.dtype.type(scale), values.dtype.type(y_scale), values.dtype.type(z_scale)
    matrix = offsets, columns, values
    for block in range(blocks):
        done = block * block_cost
        span = _row_at(offsets, start - done), _row_at(offsets, stop - done), width
        if width > 32:
            _rows32(matrix, signals, layout, scales, block, span)
        elif width > 16:
            _rows16(matrix, signals, layout, scales, block, span)
        elif width > 8:
            _rows8(matrix, signals, layout, scales, block, span)
        elif width > 4:
            _rows4(matrix, signals, layout, scales, block, span)
        elif width > 2:
            _rows2(matrix, signals, layout, scales, block, span)
        else:
            _rows1(matrix, signals, layout, scales, block, span)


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
