"""Sorting pairs, and writing the normalised user-item graph."""

from typing import Any

import numpy as np
import torch
from numba import prange, uint64
from torch import Tensor

from pyg_spectral.kernels.cpu.runtime import Array, as_array, kernel, launch, threaded_kernel
from pyg_spectral.kernels.memory import empty

_DIGIT = 11  # bits that one pass sorts by
_BUCKETS = 1 << _DIGIT


def pair_keys(pairs: Tensor) -> Tensor:
    users, items = as_array(pairs)
    user_bits, item_bits = (int(ids.max(initial=0)).bit_length() for ids in (users, items))
    bits = user_bits + item_bits
    keys = users.astype(np.uint32 if bits <= 32 else np.int64)  # half the bytes to move
    keys <<= item_bits
    keys |= items.astype(keys.dtype, copy=False)
    keys = np.sort(keys) if len(keys) < _BUCKETS else _radix_sorted(keys, bits)
    return torch.from_numpy(_distinct_keys(keys, item_bits))


@kernel
def _radix_sorted(keys: Array, bits: int) -> Array:
    """Sort keys of so many bits, overwriting them. NumPy takes five times as long on AMD."""
    spare = np.empty_like(keys)
    for shift in range(0, bits, _DIGIT):
        starts = np.zeros(_BUCKETS + 1, np.int64)
        for place in range(len(keys)):
            starts[uint64((keys[place] >> shift & _BUCKETS - 1) + 1)] += 1
        starts = starts.cumsum()
        for place in range(len(keys)):
            digit = uint64(keys[place] >> shift & _BUCKETS - 1)
            spare[uint64(starts[digit])] = keys[place]
            starts[digit] += 1
        keys, spare = spare, keys
    return keys


@kernel
def _distinct_keys(keys: Array, bits: int) -> Array:
    """Turn ascending `user << bits | item` into distinct `user << 32 | item`."""
    out, count, last = np.empty(len(keys), np.int64), 0, np.int64(-1)
    for place in range(len(keys)):
        key = np.int64(keys[place])
        out[uint64(count)] = key >> bits << 32 | key & ((1 << bits) - 1)
        count, last = count + (key != last), key
    return out[:count]


def mirrored_pairs(keys: Tensor, num_nodes: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    edge_index, weight = empty((2, 2 * len(keys)), keys), empty((2 * len(keys),), keys, dtype)
    pairs, edges, values = map(as_array, (keys, edge_index, weight))
    degree = np.zeros(num_nodes, np.int64)
    _count(pairs, degree)
    scale, ends = (1 / np.sqrt(np.maximum(degree, 1))).astype(values.dtype), degree.cumsum()
    launch(_fill, _fill_threaded, len(keys), pairs, ends, ends - degree, scale, edges, values)
    return edge_index, weight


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
