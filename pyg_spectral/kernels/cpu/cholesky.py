"""The sparse factorisation `A = L D L^T`, a row at a time, with L stored by columns.

SciPy's SuperLU can neither tell its fill beforehand nor be interrupted, and solves for one vector
at a time. `parent` is the elimination tree: row i of L lies on the paths from A's entries up to i.
"""

import numpy as np
from numba import uint64

from pyg_spectral.kernels.cpu.runtime import Array, kernel


@kernel
def count_fill(offsets: Array, columns: Array, parent: Array, counts: Array, limit: int) -> bool:
    """Write the tree and the length of each column of L, unless they sum to more than `limit`."""
    seen_by, total = np.empty_like(parent), 0
    for row in range(len(parent)):
        parent[row], counts[row], seen_by[row] = -1, 0, row
        for entry in range(offsets[row], offsets[row + 1]):
            node = columns[entry]
            while node < row and seen_by[node] != row:
                if parent[node] < 0:
                    parent[node] = row
                counts[node] += 1
                total += 1
                seen_by[node], node = row, parent[node]
        if total > limit:
            return False
    return True


@kernel
def factor_rows(
    matrix: tuple[Array, Array, Array],
    shift: float,
    parent: Array,
    factors: tuple[Array, Array, Array, Array, Array],
    first: int,
    last: int,
) -> None:
    """Add some rows to the factors of `matrix + shift I`, whose columns end at `ends` so far."""
    (offsets, columns, values), (starts, ends, rows, lower, diagonal) = matrix, factors
    dense, seen_by, stack = np.zeros(last), np.zeros(last, np.int32), np.empty(last, np.int32)
    for row in range(first, last):
        top = last
        for entry in range(offsets[row], offsets[row + 1]):
            node, length = columns[entry], 0
            if node <= row:
                dense[node] += values[entry]
            while node < row and seen_by[node] != row:
                stack[length], seen_by[node] = node, row
                node, length = parent[node], length + 1
            for place in range(length - 1, -1, -1):  # Children come before their parents.
                top -= 1
                stack[top] = stack[place]
        pivot, dense[row] = dense[row] + shift, 0
        for place in range(top, last):
            node = stack[place]
            value, dense[node], end = dense[node], 0, ends[node]
            for entry in range(uint64(starts[node]), uint64(end)):
                dense[uint64(rows[entry])] -= lower[entry] * value
            rows[end], lower[end], ends[node] = row, value / diagonal[node], end + 1
            pivot -= lower[end] * value
        diagonal[row] = pivot


@kernel
def substitute(factors: tuple[Array, Array, Array, Array, Array], x: Array, forward: bool) -> None:
    """Overwrite `[N, C]` with `L^-1 x`, or if not `forward` with `L^-T D^-1 x`."""
    starts, ends, rows, lower, diagonal = factors
    own = np.empty(x.shape[1])  # A copy cannot alias `x`, so the loops are vectorised.
    for step in range(len(x)):
        node = step if forward else len(x) - 1 - step
        scale = 1.0 if forward else 1 / diagonal[node]
        for channel in range(len(own)):
            own[channel] = scale * x[node, channel]
        for entry in range(starts[node], ends[node]):
            row, weight = uint64(rows[entry]), lower[entry]
            if forward:
                for channel in range(len(own)):
                    x[row, channel] -= weight * own[channel]
            else:
                for channel in range(len(own)):
                    own[channel] -= weight * x[row, channel]
        if not forward:
            for channel in range(len(own)):
                x[node, channel] = own[channel]
