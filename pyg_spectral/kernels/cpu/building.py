"""Sequential loops that build graphs. They run on the host, whatever device a graph is on."""

import numpy as np
from numba import uint64

from pyg_spectral.kernels.cpu.runtime import Array, inlined, kernel
from pyg_spectral.kernels.cpu.vector import pointer, prefetch


@kernel
def list_edges(offsets: Array, columns: Array, edge_index: Array) -> None:
    """Write a compressed-row matrix's places as (row, column)."""
    for row in range(len(offsets) - 1):
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            edge_index[0, entry], edge_index[1, entry] = row, columns[entry]


@kernel
def is_mirrored(offsets: Array, columns: Array, values: Array, tolerance: float) -> bool:
    """Tell whether a matrix with sorted, distinct columns is symmetric."""
    cursor, fits = offsets.copy(), True  # each row's first entry that nothing has mirrored yet
    for row in range(len(offsets) - 1):
        for entry in range(uint64(cursor[row]), uint64(offsets[row + 1])):
            column = uint64(columns[entry])
            mirror = uint64(cursor[column])
            if mirror >= uint64(offsets[column + uint64(1)]):
                return False
            cursor[column] += 1
            difference = abs(values[mirror] - values[entry])
            fits &= (columns[mirror] == row) & (difference <= tolerance * abs(values[entry]))
    return fits


@inlined
def _score(weight: float, row: int, column: int, inverse_degree: Array) -> float:
    return weight * (inverse_degree[uint64(row)] + inverse_degree[uint64(column)])


@kernel
def cut_scores(rows: Array, columns: Array, values: Array, inverse_degree: Array) -> Array:
    """Return `w_ij (1/d_i + 1/d_j)` for each entry."""
    scores = np.empty_like(values)
    for entry in range(len(values)):
        scores[entry] = _score(values[entry], rows[entry], columns[entry], inverse_degree)
    return scores


@kernel
def match_greedily(
    offsets: Array, columns: Array, values: Array, inverse_degree: Array, order: Array
) -> Array:
    """Pair each free node, in `order`, with its free neighbour of the first best positive score.

    Returns each node's cluster. Clusters are numbered by their lowest nodes, so that the graphs
    of a batch stay in order.
    """
    mate = np.full(len(order), -1, dtype=np.int32)
    for visit, node in enumerate(order):
        ahead = offsets[order[min(visit + 8, len(order) - 1)]]
        prefetch(pointer(columns.ctypes.data, columns), ahead, 1)
        prefetch(pointer(values.ctypes.data, values), ahead, 1)
        if mate[node] < 0:
            mate[node] = best = node
            best_score = 0.0
            for entry in range(uint64(offsets[node]), uint64(offsets[node + 1])):
                other = columns[entry]
                score = _score(values[entry], node, other, inverse_degree)
                wins = (mate[uint64(other)] < 0) & (score > best_score)
                best, best_score = (other, score) if wins else (best, best_score)
            mate[node], mate[best] = best, node
    count = 0
    cluster = np.empty_like(mate)
    for node in range(len(mate)):
        if mate[node] >= node:
            cluster[node] = cluster[mate[node]] = count
            count += 1
    return cluster


def contract(
    offsets: Array, columns: Array, values: Array, cluster: Array, size: int
) -> tuple[Array, Array, Array]:
    """Sum the entries between different clusters of one or two nodes. Rows come out unsorted."""
    # Made here, since Ctrl-C in a kernel that returns several arrays becomes a SystemError.
    out = np.empty_like(values), np.empty(len(columns) + 1, np.int32), np.zeros(size + 1, np.int32)
    _contract(offsets, columns, values, cluster, out)
    return out[0][: out[2][-1]], out[1][: out[2][-1]], out[2]


@kernel
def _contract(
    offsets: Array, columns: Array, values: Array, cluster: Array, out: tuple[Array, Array, Array]
) -> None:
    new_values, new_columns, new_offsets = out
    size = len(new_offsets) - 1
    members = np.full((size, 2), -1, np.int32)
    for node in range(len(cluster)):
        members[cluster[node], int(members[cluster[node], 0] >= 0)] = node
    seen_by = np.full(size, -1, np.int32)
    sums, end = np.zeros(size), 0
    for row in range(size):
        ahead = offsets[members[min(row + 8, size - 1), 1]]
        prefetch(pointer(columns.ctypes.data, columns), ahead, 1)
        prefetch(pointer(values.ctypes.data, values), ahead, 1)
        seen_by[row] = row  # Seen already: a cluster's inner weight is left out.
        for node in (members[row, 0], members[row, 1]):
            if node >= 0:
                for entry in range(uint64(offsets[node]), uint64(offsets[node + 1])):
                    column = uint64(cluster[uint64(columns[entry])])
                    new_columns[uint64(end)] = column
                    end += seen_by[column] != row  # No branch: half of them would be mispredicted.
                    seen_by[column] = row
                    sums[column] += values[entry]
        for slot in range(uint64(new_offsets[row]), uint64(end)):
            column = uint64(new_columns[slot])
            new_values[slot], sums[column] = sums[column], 0
        new_offsets[row + 1], sums[row] = end, 0


@kernel
def peel(offsets: Array, columns: Array, least: Array) -> Array:
    """Return which nodes remain when those with under `least` neighbours go, again and again."""
    degree = offsets[1:] - offsets[:-1]
    stays, leaving, count = np.ones(len(degree), np.bool_), np.empty(len(degree), np.int32), 0
    for node in range(len(degree)):
        if degree[node] < least[node]:
            stays[node], leaving[count], count = False, node, count + 1
    while count > 0:
        count -= 1
        node = leaving[count]
        for other in columns[offsets[node] : offsets[node + 1]]:
            degree[other] -= 1
            if stays[other] and degree[other] < least[other]:
                stays[other], leaving[count], count = False, other, count + 1
    return stays
