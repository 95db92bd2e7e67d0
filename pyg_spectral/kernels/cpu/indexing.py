"""Comparing and sorting index arrays."""

from typing import Any

import numpy as np
import torch
from numba import prange, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import (
    LIKE,
    Array,
    as_array,
    kernel,
    launch,
    share,
    threaded_kernel,
)
from pyg_spectral.kernels.cpu.vector import pointer
from pyg_spectral.kernels.memory import empty

_CHUNK = 4096  # elements compared without a branch, so that the loop is vectorised


def equal(left: Tensor, right: Tensor) -> bool:
    count = left.numel()
    is_plain = left.is_contiguous() and right.is_contiguous() and not right.is_neg()
    if not (is_plain and right.data_ptr()):
        return torch.equal(left, right)
    # By address, since making NumPy views would take longer than comparing a small graph.
    differs = np.zeros(1, np.bool_)
    arrays = left.data_ptr(), LIKE[left.dtype], right.data_ptr(), LIKE[right.dtype]
    launch(_compare, _compare_threaded, count // 2, *arrays, count, differs)
    return not differs[0]


@kernel
def _compare(
    part: int,
    parts: int,
    left_address: int,
    left_like: Array,
    right_address: int,
    right_like: Array,
    count: int,
    differs: Array,
) -> None:
    left, right = pointer(left_address, left_like), pointer(right_address, right_like)
    start, stop = share(count, part, parts)
    for first in range(start, stop, _CHUNK):
        found = False
        for i in range(first, min(first + _CHUNK, stop)):
            found |= left[i] != right[i]
        if found:
            differs[0] = True
            return


@threaded_kernel
def _compare_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _compare(np.int64(part), parts, *args)


def compress(rows: Tensor, columns: Tensor, num_rows: int) -> tuple[Tensor, Tensor, Tensor | None]:
    offsets, keys = np.zeros(num_rows + 2, np.int32), rows.numpy()
    if _count(keys, offsets):
        return torch.from_numpy(offsets[1:]), columns, None
    sorted_columns, order = empty(rows.shape, rows), empty(rows.shape, rows)
    _place(keys, columns.numpy(), offsets, sorted_columns.numpy(), order.numpy())
    return torch.from_numpy(offsets[:-1]), sorted_columns, order


@kernel
def _count(rows: Array, offsets: Array) -> bool:
    """Make `offsets[row + 1]` each row's start, and tell whether the rows are in order already."""
    is_sorted = True
    for entry in range(1, len(rows)):
        is_sorted &= rows[uint64(entry - 1)] <= rows[uint64(entry)]
    if is_sorted:  # Storing each row's end is quicker than counting, whose sums wait on each other.
        for entry in range(len(rows)):
            offsets[uint64(rows[entry] + 2)] = entry + 1
        for row in range(2, len(offsets)):
            offsets[row] = max(offsets[row], offsets[row - 1])
        return True
    for entry in range(len(rows)):
        offsets[uint64(rows[entry] + 2)] += 1
    for row in range(2, len(offsets)):
        offsets[row] += offsets[row - 1]
    return False


@kernel
def _place(
    rows: Array, columns: Array, offsets: Array, sorted_columns: Array, order: Array
) -> None:
    # `offsets[row + 1]` is the row's cursor, and ends as its end.
    for entry in range(len(rows)):
        cursor = uint64(rows[entry] + 1)
        slot = uint64(offsets[cursor])
        offsets[cursor] += 1
        sorted_columns[slot], order[slot] = columns[entry], entry


def select_rows(
    offsets: Tensor, columns: Tensor, values: Tensor, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    new_offsets = offsets.new_zeros(len(rows) + 1)
    matrix = offsets.numpy(), columns.numpy(), values.numpy(), as_array(rows), new_offsets.numpy()
    _count_rows(matrix[0], *matrix[3:])
    count = int(matrix[-1][-1])
    places, new_values = empty((2, count), columns), empty((count,), values)
    _copy_rows(*matrix, places.numpy(), new_values.numpy())
    return new_offsets, places, new_values


@kernel
def _count_rows(offsets: Array, rows: Array, new_offsets: Array) -> None:
    for i, row in enumerate(rows):
        new_offsets[i + 1] = new_offsets[i] + offsets[row + 1] - offsets[row]


@kernel
def _copy_rows(
    offsets: Array,
    columns: Array,
    values: Array,
    rows: Array,
    new_offsets: Array,
    places: Array,
    new_values: Array,
) -> None:
    for i, row in enumerate(rows):
        source, target = uint64(offsets[row]), uint64(new_offsets[i])
        for step in range(uint64(new_offsets[i + 1] - new_offsets[i])):
            places[0, target + step], places[1, target + step] = columns[source + step], i
            new_values[target + step] = values[source + step]
