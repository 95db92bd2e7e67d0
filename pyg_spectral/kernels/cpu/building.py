"""Sequential loops that build graphs. They run on the host, whatever device a graph is on."""

import numpy as np
from numba import uint64

from pyg_spectral.kernels.cpu.runtime import Array, kernel


@kernel
def cut_scores(offsets: Array, columns: Array, values: Array, inverse_degree: Array) -> Array:
    """Return `w_ij (1/d_i + 1/d_j)` for each entry of a compressed-row matrix."""
    scores = np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            both = inverse_degree[row] + inverse_degree[uint64(columns[entry])]
            scores[entry] = values[entry] * both
    return scores


@kernel
def match_greedily(offsets: Array, columns: Array, scores: Array, order: Array) -> Array:
    """Pair each free node, in `order`, with its free neighbour of the first best positive score.

    Returns each node's cluster. Clusters are numbered by their lowest nodes, so that the graphs
    of a batch stay in order.
    """
    mate = np.full(len(order), -1, dtype=np.int32)
    for node in order:
        if mate[node] < 0:
            mate[node] = best = node
            best_score = 0.0
            for entry in range(uint64(offsets[node]), uint64(offsets[node + 1])):
                score = scores[entry] * (mate[uint64(columns[entry])] < 0)
                if score > best_score:
                    best, best_score = columns[entry], score
            mate[node], mate[best] = best, node
    count = 0
    cluster = np.empty_like(mate)
    for node in range(len(mate)):
        if mate[node] >= node:
            cluster[node] = cluster[mate[node]] = count
            count += 1
    return cluster


@kernel
def fill_bipartite(keys: Array, degree: Array, edge_index: Array, weight: Array) -> None:
    """Write the sorted, normalised edges of distinct ascending `user << 32 | item node` keys."""
    for key in keys:
        degree[uint64(key >> 32)] += 1
        degree[uint64(key & 0xFFFFFFFF)] += 1
    cursor, scale, end = np.empty_like(degree), np.empty(len(degree), weight.dtype), 0
    for node in range(len(degree)):
        cursor[node], scale[node] = end, 1 / np.sqrt(degree[node])
        end += degree[node]
        for slot in range(uint64(cursor[node]), uint64(end)):
            edge_index[0, slot] = node
    for slot in range(len(keys)):
        user, item = uint64(keys[slot] >> 32), uint64(keys[slot] & 0xFFFFFFFF)
        mirror = uint64(cursor[item])
        cursor[item] += 1
        edge_index[1, slot], edge_index[1, mirror] = item, user
        weight[slot] = weight[mirror] = scale[user] * scale[item]
