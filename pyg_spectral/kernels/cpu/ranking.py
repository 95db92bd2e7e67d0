"""Keeping each user's best items, in a heap with the worst on top."""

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

_CHUNK = 64  # scores tested without a branch; once a heap has settled, nearly all chunks fail


def keep_best(
    scores: Tensor,
    first: int,
    users: Tensor,
    names: Tensor,
    seen: tuple[Tensor, Tensor],
    best: tuple[Tensor, Tensor],
) -> None:
    arrays = (tensor.numpy() for tensor in (users, names, *seen, *best))
    launch(_keep_best, _keep_best_threaded, scores.numel(), as_array(scores), first, *arrays)


@inlined
def _is_worse(score: float, name: int, other_score: float, other_name: int) -> bool:
    return (score < other_score) | ((score == other_score) & (name > other_name))


@inlined
def _contains(columns: Array, low: int, high: int, column: int) -> bool:
    while low < high:
        middle = (low + high) >> 1
        if columns[middle] == column:
            return True
        low, high = (middle + 1, high) if columns[middle] < column else (low, middle)
    return False


@inlined
def _replace_worst(scores: Array, names: Array, user: int, score: float, name: int) -> None:
    size, slot = scores.shape[1], 0
    while 2 * slot + 1 < size:
        child, other = 2 * slot + 1, min(2 * slot + 2, size - 1)
        if _is_worse(
            scores[user, other], names[user, other], scores[user, child], names[user, child]
        ):
            child = other
        if not _is_worse(scores[user, child], names[user, child], score, name):
            break
        scores[user, slot], names[user, slot], slot = scores[user, child], names[user, child], child
    scores[user, slot], names[user, slot] = score, name


@kernel
def _keep_best(
    part: int,
    parts: int,
    scores: Array,
    first: int,
    users: Array,
    names: Array,
    offsets: Array,
    seen: Array,
    best_scores: Array,
    best_names: Array,
) -> None:
    start, stop = share(len(users), part, parts)
    for row in range(uint64(start), uint64(stop)):
        user = uint64(users[row])
        bar = best_scores[user, 0]
        for chunk in range(0, scores.shape[1], _CHUNK):
            end, reaches = min(chunk + _CHUNK, scores.shape[1]), False
            for j in range(uint64(chunk), uint64(end)):
                reaches |= scores[row, j] >= bar
            if not reaches:
                continue
            for j in range(chunk, end):
                score = scores[row, uint64(j)]
                if score >= bar and _is_worse(bar, best_names[user, 0], score, names[first + j]):
                    low, high = np.int64(offsets[user]), np.int64(offsets[user + uint64(1)])
                    if not _contains(seen, low, high, first + j):
                        _replace_worst(best_scores, best_names, user, score, names[first + j])
                        bar = best_scores[user, 0]


@threaded_kernel
def _keep_best_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _keep_best(np.int64(part), parts, *args)
