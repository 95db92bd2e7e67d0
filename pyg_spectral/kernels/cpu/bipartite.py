"""Writing the normalised user-item graph."""

from typing import Any

import numpy as np
from numba import prange, uint64

from pyg_spectral.kernels.cpu.runtime import Array, kernel, launch, threaded_kernel


@kernel
def distinct_keys(keys: Array, bits: int) -> Array:
    """Turn ascending `user << bits | item` into distinct `user << 32 | item`."""
    out, count, last = np.empty(len(keys), np.int64), 0, np.int64(-1)
    for place in range(len(keys)):
        key = np.int64(keys[place])
        out[uint64(count)] = key >> bits << 32 | key & ((1 << bits) - 1)
        count, last = count + (key != last), key
    return out[:count]


def fill_bipartite(keys: Array, num_nodes: int, edge_index: Array, weight: Array) -> None:
    """Write the sorted, normalised edges of distinct ascending `user << 32 | item node` keys."""
    degree = np.zeros(num_nodes, np.int64)
    _count(keys, degree)
    scale = (1 / np.sqrt(np.maximum(degree, 1))).astype(weight.dtype)
    ends = degree.cumsum()
    launch(_fill, _fill_threaded, len(keys), keys, ends, ends - degree, scale, edge_index, weight)


@kernel
def _count(keys: Array, degree: Array) -> None:
    for key in keys:
        degree[uint64(key >> 32)] += 1
        degree[uint64(key & 0xFFFFFFFF)] += 1


@kernel
def _fill(
    part: int,
    parts: int,
    keys: Array,
    ends: Array,
    cursor: Array,
    scale: Array,
    edge_index: Array,
    weight: Array,
) -> None:
    """The first part writes all that is in order, and the last one scatters the mirror image."""
    if part == 0:
        for slot in range(len(keys)):
            user, item = uint64(keys[slot] >> 32), uint64(keys[slot] & 0xFFFFFFFF)
            edge_index[0, slot], edge_index[1, slot] = user, item
            weight[slot] = scale[user] * scale[item]
        for node in range(1, len(ends)):
            for slot in range(uint64(max(ends[node - 1], len(keys))), uint64(ends[node])):
                edge_index[0, slot] = node
    if part == parts - 1:
        for key in keys:
            user, item = uint64(key >> 32), uint64(key & 0xFFFFFFFF)
            mirror = uint64(cursor[item])
            edge_index[1, mirror], weight[mirror] = user, scale[user] * scale[item]
            cursor[item] += 1


@threaded_kernel
def _fill_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _fill(np.int64(part), parts, *args)
