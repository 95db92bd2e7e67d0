"""Random walks that start on single nodes, and so visit only a part of the graph."""

from typing import Any

import numpy as np
from numba import prange, uint64

from pyg_spectral.kernels.cpu.runtime import Array, inlined, kernel, launch, threaded_kernel
from pyg_spectral.kernels.cpu.vector import add_scaled, pointer, store, zeros

WALKS = 64  # taken together, one in each vector lane


@kernel
def repeated_entries(offsets: Array, columns: Array) -> Array:
    """Tell for each entry of a square CSR matrix whether an earlier one has its place."""
    seen_by, repeats = np.full(len(offsets), -1, np.int32), np.empty(len(columns), np.bool_)
    for row in range(len(offsets) - 1):
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            column = uint64(columns[entry])
            repeats[entry], seen_by[column] = seen_by[column] == row, row
    return repeats


@kernel
def nearby_groups(offsets: Array, columns: Array) -> Array:
    """Order the nodes so that each group of `WALKS` lies close together."""
    size = len(offsets) - 1
    order, is_taken, end = np.empty(size, np.int32), np.zeros(size, np.bool_), 0
    for start in range(size):
        if is_taken[start]:
            continue
        head, order[end], is_taken[start] = end, start, True
        end += 1
        while head < end and end % WALKS:
            for entry in range(offsets[order[head]], offsets[order[head] + 1]):
                other = columns[entry]
                if end % WALKS and not is_taken[other]:
                    order[end], is_taken[other] = other, True
                    end += 1
            head += 1
    return order


def diagonals_of_powers(
    rows: tuple[Array, Array],
    transposed: tuple[Array, Array],
    values: Array,
    nodes: Array,
    out: Array,
) -> None:
    """Write `out[i, k] = (P^(k + 1))[i, i]` for some nodes i; P has these CSR rows and values."""
    work = len(nodes) * out.shape[1] * 200  # a guess from below: each walk covers many entries
    launch(_diagonals, _diagonals_threaded, work, *rows, *transposed, values, nodes, out)


@inlined
def _enlist(offsets: Array, columns: Array, node: int, ball: Array, place: Array, end: int) -> int:
    """Append a node's new neighbours to `ball`."""
    for entry in range(uint64(offsets[node]), uint64(offsets[node + 1])):
        other = uint64(columns[entry])
        if place[other] == 0:
            ball[end], place[other] = other, end
            end += 1
    return end


@kernel
def _diagonals(
    part: int,
    parts: int,
    offsets: Array,
    columns: Array,
    in_offsets: Array,
    in_columns: Array,
    values: Array,
    nodes: Array,
    out: Array,
) -> None:
    size, length = out.shape
    # `ball` lists the nodes by their distance from the starts, and `place` inverts it. Row 0 of a
    # signal stays zero, and stands for all nodes outside.
    ball, place = np.empty(size + 1, np.int32), np.zeros(size, np.int32)
    ends = np.empty(length // 2 + 1, np.int64)
    memory = np.empty(2 * (size + 2) * WALKS, values.dtype)
    memory = memory[-np.int64(memory.ctypes.data) % 64 // memory.itemsize :]  # a cache line's start
    signals = pointer(np.int64(memory.ctypes.data), values)  # valid while `memory` is used below
    for first in range(part * WALKS, len(nodes), parts * WALKS):
        count = min(WALKS, len(nodes) - first)
        for lane in range(count):
            ball[lane + 1], place[nodes[first + lane]] = nodes[first + lane], lane + 1
        head, ends[0] = 1, count + 1
        for hop in range(1, len(ends)):  # A walk that returns gets no further than half way.
            end = ends[hop - 1]
            while head < ends[hop - 1] and end <= size:
                end = _enlist(offsets, columns, ball[head], ball, place, end)
                end = _enlist(in_offsets, in_columns, ball[head], ball, place, end)
                head += 1
            ends[hop] = end
        old, new = np.int64(0), ends[-1] * WALKS
        for row in range(2 * ends[-1]):
            store(signals, row * WALKS, zeros(signals, WALKS))
        for lane in range(count):
            memory[(lane + 1) * WALKS + lane] = 1
        for step in range(1, length + 1):
            for row in range(1, ends[min(step, length - step)]):
                node, total = uint64(ball[row]), zeros(signals, WALKS)
                for entry in range(uint64(offsets[node]), uint64(offsets[node + uint64(1)])):
                    source = old + np.int64(place[uint64(columns[entry])]) * WALKS
                    total = add_scaled(signals, source, values[entry], total)
                store(signals, new + row * WALKS, total)
            for lane in range(count):
                out[ball[lane + 1], step - 1] = memory[new + (lane + 1) * WALKS + lane]
            old, new = new, old
        for row in range(1, ends[-1]):
            place[ball[row]] = 0


@threaded_kernel
def _diagonals_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _diagonals(np.int64(part), parts, *args)
