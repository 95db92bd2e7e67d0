"""Dense eigenvectors for each of many small graphs."""

from typing import Any

import numpy as np
from numba import prange

from pyg_spectral.kernels.cpu.runtime import Array, kernel, launch, threaded_kernel

_SMALL = 150  # nodes; above this, LAPACK would start threads of its own


def small_eigenvectors(
    offsets: Array, columns: Array, values: Array, ptr: Array, out: Array, is_solved: Array
) -> None:
    """Write the lowest eigenvectors of the small symmetric blocks of `I` plus a CSR matrix.

    `ptr` holds the blocks' boundaries. Each vector's largest entry is positive.
    """
    work = 50_000 * (len(ptr) - 2)
    launch(_solve, _solve_threaded, work, offsets, columns, values, ptr, out, is_solved)


@kernel
def _solve(
    part: int,
    parts: int,
    offsets: Array,
    columns: Array,
    values: Array,
    ptr: Array,
    out: Array,
    is_solved: Array,
) -> None:
    for block in range(part, len(ptr) - 1, parts):
        first, size = ptr[block], ptr[block + 1] - ptr[block]
        is_solved[block] = size == 0
        if not 0 < size <= _SMALL:
            continue
        dense, is_symmetric = np.zeros((size, size)), True
        for row in range(size):
            dense[row, row] = 1
            for entry in range(offsets[first + row], offsets[first + row + 1]):
                dense[row, columns[entry] - first] += values[entry]
            for column in range(row):
                own = dense[row, column]
                is_symmetric &= abs(own - dense[column, row]) <= 1e-5 * abs(own)
        if not is_symmetric:
            continue
        vectors, is_solved[block] = np.linalg.eigh(dense)[1], True
        for column in range(min(size, out.shape[1])):
            peak = 0.0
            for row in range(size):
                peak = vectors[row, column] if abs(vectors[row, column]) > abs(peak) else peak
            for row in range(size):
                out[first + row, column] = vectors[row, column] * (1 if peak > 0 else -1)


@threaded_kernel
def _solve_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _solve(np.int64(part), parts, *args)
