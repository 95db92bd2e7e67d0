"""Max pooling and its gradient."""

from typing import Any

import numpy as np
from numba import prange, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import (
    Array,
    as_array,
    inlined,
    kernel,
    launch,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import pointer, prefetch
from pyg_spectral.kernels.memory import empty


@inlined
def _look_ahead(signal: Array, block: int, index: Array, place: int) -> None:
    """Ask for both ends of a later row; the processor foresees the rest."""
    row = index[min(uint64(place) + uint64(32), uint64(len(index) - 1))]
    start = (np.int64(block) * signal.shape[1] + row) * signal.shape[2]
    prefetch(pointer(signal.ctypes.data, signal), start, 1)
    prefetch(pointer(signal.ctypes.data, signal), start + signal.shape[2] - 1, 1)


@inlined
def _first_task(task: int, count: int) -> tuple[int, int]:
    return uint64(task // max(count, 1)), uint64(task % max(count, 1))


@inlined
def _next_task(block: int, row: int, count: int) -> tuple[int, int]:
    """Step on without a division, which would take as long as a narrow row."""
    row += uint64(1)
    return (block + uint64(1), uint64(0)) if row == uint64(count) else (block, row)


def row_max(offsets: Tensor, columns: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    shape = (x.size(0), len(offsets) - 1, x.size(2))
    best, winner = empty(shape, x), empty(shape, columns)
    arrays = map(as_array, (offsets, columns, x, best, winner))
    launch(_row_max, _row_max_threaded, x.numel(), *arrays)
    return best, winner


@kernel
def _row_max(
    part: int, parts: int, offsets: Array, columns: Array, x: Array, best: Array, winner: Array
) -> None:
    blocks, num_rows, width = best.shape
    start, stop = share(blocks * num_rows, part, parts)
    block, row = _first_task(start, num_rows)
    for _ in range(start, stop):
        column = columns[offsets[row]]
        _look_ahead(x, block, columns, offsets[row])
        for channel in range(width):
            best[block, row, channel] = x[block, uint64(column), channel]
            winner[block, row, channel] = column
        for entry in range(offsets[row] + 1, offsets[row + uint64(1)]):
            column = columns[entry]
            _look_ahead(x, block, columns, entry)
            for channel in range(width):
                old, new = best[block, row, channel], x[block, uint64(column), channel]
                holder = winner[block, row, channel]
                wins = (not new <= old) & (old == old)  # The first NaN wins and stays.
                best[block, row, channel] = new if wins else old
                winner[block, row, channel] = column if wins else holder
        block, row = _next_task(block, row, num_rows)


@threaded_kernel
def _row_max_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _row_max(np.int64(part), parts, *args)


def route_to_winners(rows: Tensor, winner: Tensor, x: Tensor) -> Tensor:
    out = empty((x.size(0), len(rows), x.size(2)), x)
    launch(_route, _route_threaded, out.numel(), *map(as_array, (rows, winner, x, out)))
    return out


@kernel
def _route(part: int, parts: int, rows: Array, winner: Array, x: Array, out: Array) -> None:
    blocks, num_columns, width = out.shape
    start, stop = share(blocks * num_columns, part, parts)
    zero = out.dtype.type(0)
    block, column = _first_task(start, num_columns)
    for _ in range(start, stop):
        row = uint64(rows[column])
        _look_ahead(x, block, rows, column)
        _look_ahead(winner, block, rows, column)
        for channel in range(width):
            value, won = x[block, row, channel], winner[block, row, channel] == np.int32(column)
            out[block, column, channel] = value if won else zero
        block, column = _next_task(block, column, num_columns)


@threaded_kernel
def _route_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _route(np.int64(part), parts, *args)
