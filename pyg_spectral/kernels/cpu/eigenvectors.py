"""The lowest eigenvectors of each of many small graphs: Householder's reduction, then QL steps.

LAPACK's OpenBLAS cannot be called from the kernels' threads. It also transforms all vectors, where
this code records its reflections and rotations, and replays them on the wanted ones alone.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numba import prange, uint64

from pyg_spectral.kernels.cpu.runtime import Array, kernel, launch, threaded_kernel

_SMALL = 256  # nodes; above this, the sparse solver catches up
_vectorised = partial(kernel, fastmath={"reassoc", "contract"})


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
                own, mirror = dense[row, column], dense[column, row]
                is_symmetric &= abs(own - mirror) <= 1e-5 * abs(own)
                dense[row, column] = dense[column, row] = (own + mirror) / 2
        if not is_symmetric:
            continue
        diagonal, beside = np.empty(size), np.zeros(size)
        planes, rotations = np.empty(4 * size * size, np.int32), np.empty((4 * size * size, 2))
        _tridiagonalise(dense, diagonal, beside)
        count = _diagonalise(diagonal, beside, planes, rotations)
        if count < 0:
            continue
        vectors, is_solved[block] = np.zeros((size, min(size, out.shape[1]))), True
        for column in range(vectors.shape[1]):
            lowest = diagonal.argmin()
            vectors[lowest, column], diagonal[lowest] = 1, np.inf
        _replay(dense, planes[:count], rotations, vectors)
        for column in range(vectors.shape[1]):
            peak = 0.0
            for row in range(size):
                peak = vectors[row, column] if abs(vectors[row, column]) > abs(peak) else peak
            for row in range(size):
                out[first + row, column] = vectors[row, column] * (1 if peak > 0 else -1)


@_vectorised
def _tridiagonalise(matrix: Array, diagonal: Array, beside: Array) -> None:
    """Reflect by `I - v v^T` from the last row up. Each row's v replaces its part left of it."""
    image = np.empty(len(matrix))
    for last in range(len(matrix) - 1, -1, -1):
        diagonal[last], size, square = matrix[last, last], uint64(last), 0.0
        for i in range(size):
            square += matrix[last, i] ** 2
        if square < 1e-100:
            matrix[last] = 0
            continue
        beside[last - 1] = length = -math.copysign(math.sqrt(square), matrix[last, last - 1])
        scale = 1 / math.sqrt(square - length * matrix[last, last - 1])
        matrix[last, last - 1] -= length
        v, half = matrix[last].copy(), 0.0
        for i in range(size):
            matrix[last, i] = v[i] = scale * v[i]
        for row in range(size):
            total = 0.0
            for i in range(size):
                total += matrix[row, i] * v[i]
            image[row], half = total, half + total * v[row] / 2
        for i in range(size):
            image[i] -= half * v[i]
        for row in range(size):
            own, own_image = v[row], image[row]
            for i in range(size):
                matrix[row, i] -= own * image[i] + own_image * v[i]


@kernel
def _diagonalise(diagonal: Array, beside: Array, planes: Array, rotations: Array) -> int:
    """Turn `diagonal` into the eigenvalues. Return the number of rotations, or -1 if too many."""
    count = 0
    for low in range(len(diagonal)):
        while True:
            high = low
            while abs(beside[high]) > 1e-16:  # The matrix has a unit diagonal, and so its scale.
                high += 1
            if high == low:
                break
            if count + high - low > len(planes):
                return -1
            slope = (diagonal[low + 1] - diagonal[low]) / (2 * beside[low])
            # Wilkinson's shift
            root = math.copysign(math.sqrt(slope * slope + 1), slope)
            lead = diagonal[high] - diagonal[low] + beside[low] / (slope + root)
            sin, cos, moved = 1.0, 1.0, 0.0
            for i in range(high - 1, low - 1, -1):
                bulge, kept = sin * beside[i], cos * beside[i]
                beside[i + 1] = length = math.sqrt(bulge * bulge + lead * lead)
                if not length > 1e-150:
                    return -1
                sin, cos, below = bulge / length, lead / length, diagonal[i + 1] - moved
                mixed = (diagonal[i] - below) * sin + 2 * cos * kept
                moved, lead = sin * mixed, cos * mixed - kept
                diagonal[i + 1] = below + moved
                planes[count], rotations[count, 0], rotations[count, 1] = i, cos, sin
                count += 1
            diagonal[low], beside[low], beside[high] = diagonal[low] - moved, lead, 0
    return count


@_vectorised
def _replay(reflections: Array, planes: Array, rotations: Array, vectors: Array) -> None:
    """Take vectors from the diagonal matrix's coordinates back to the first matrix's."""
    width = uint64(vectors.shape[1])
    for step in range(len(planes) - 1, -1, -1):
        i, j = uint64(planes[step]), uint64(planes[step] + 1)
        cos, sin = rotations[step, 0], rotations[step, 1]
        for column in range(width):
            upper, lower = vectors[i, column], vectors[j, column]
            vectors[i, column] = cos * upper + sin * lower
            vectors[j, column] = cos * lower - sin * upper
    for last in range(uint64(len(vectors))):
        for column in range(width):
            overlap = 0.0
            for row in range(last):
                overlap += reflections[last, row] * vectors[row, column]
            for row in range(last):
                vectors[row, column] -= overlap * reflections[last, row]


@threaded_kernel
def _solve_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _solve(np.int64(part), parts, *args)
