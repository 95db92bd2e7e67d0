"""A k-d tree for exact neighbours under a p-norm.

SciPy's tree breaks ties arbitrarily, knows no batches and takes twice as long. This one is
implicit: a range of points splits at its middle, and the split is stored at that place.
"""

from typing import Any

import numpy as np
from numba import prange, uint64

from pyg_spectral.kernels.cpu.runtime import Array, inlined, kernel, launch, share, threaded_kernel

_LEAF = 16
_BETWEEN_SIGNALS = 1 << 13  # queries; Python sees Ctrl-C only between kernels
_STACK = 40  # deeper than any tree of int32 points


def search(points: Array, kept: Array, graph_of: Array, k: int, p: float) -> tuple[Array, Array]:
    """Return each point's k nearest others among its graph's `kept` ones, by distance and index."""
    ids = kept[np.argsort(graph_of[kept], kind="stable")]
    bounds = np.concatenate([[0], np.bincount(graph_of[kept]).cumsum()])
    axes, cuts = np.empty(len(ids), np.int64), np.empty(len(ids))
    arranged, tree = points.take(ids, axis=0), (ids, axes, cuts, bounds)
    _build(arranged, *tree)
    by_axis = np.zeros((points.shape[1], len(ids) + _LEAF))  # A short last leaf is read in full.
    by_axis[:, : len(ids)] = arranged.T
    # In the tree's own order, each query finds the last one's nodes still in the cache.
    queries = np.concatenate([ids, np.delete(np.arange(len(points)), kept)])
    distance, index = np.empty((len(points), k)), np.empty((len(points), k), np.int32)
    for start in range(0, len(queries), _BETWEEN_SIGNALS):
        some = queries[start : start + _BETWEEN_SIGNALS]
        args = by_axis, *tree, points.take(some, axis=0), some, graph_of, float(p), distance, index
        launch(_query, _query_threaded, 100 * k * len(some), *args)
    return distance, index


@inlined
def _select(points: Array, ids: Array, axis: int, low: int, high: int, middle: int) -> None:
    """Reorder `low..high` so that `middle` holds its median along the axis, and splits it."""
    seed = np.int64(low)
    while low < high:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF  # Random pivots: no order is a worst case.
        pivot, i, j = points[low + seed % (high - low + 1), axis], low, high
        while i <= j:
            while points[uint64(i), uint64(axis)] < pivot:
                i += 1
            while points[uint64(j), uint64(axis)] > pivot:
                j -= 1
            if i <= j:
                a, b = uint64(i), uint64(j)
                ids[a], ids[b] = ids[b], ids[a]
                for d in range(points.shape[1]):
                    points[a, d], points[b, d] = points[b, d], points[a, d]
                i, j = i + 1, j - 1
        low, high = (i if j < middle else low), (j if middle < i else high)


@kernel
def _build(points: Array, ids: Array, axes: Array, cuts: Array, bounds: Array) -> None:
    stack = np.empty((_STACK, 2), np.int64)
    for graph in range(len(bounds) - 1):
        stack[0, 0], stack[0, 1], depth = bounds[graph], bounds[graph + 1], 1
        while depth > 0:
            depth -= 1
            low, high = stack[depth, 0], stack[depth, 1]
            while high - low > _LEAF:
                axis, widest, middle = 0, -1.0, (low + high) // 2
                for d in range(points.shape[1]):
                    least = most = points[low, d]
                    for i in range(low, high, (high - low) // 64 + 1):  # A sample will do.
                        least, most = min(least, points[i, d]), max(most, points[i, d])
                    if most - least > widest:
                        axis, widest = d, most - least
                _select(points, ids, axis, low, high - 1, middle)
                axes[middle], cuts[middle] = axis, points[middle, axis]
                stack[depth, 0], stack[depth, 1], high = middle, high, middle
                depth += 1


@inlined
def _extend(total: float, difference: float, p: float) -> float:
    """Add one coordinate to the p-th power of a distance."""
    if p == 2:
        return total + difference * difference
    if p == np.inf:
        return max(total, abs(difference))
    return total + (abs(difference) if p == 1 else abs(difference) ** p)


@kernel
def _query(
    part: int,
    parts: int,
    by_axis: Array,
    ids: Array,
    axes: Array,
    cuts: Array,
    bounds: Array,
    targets: Array,
    queries: Array,
    graph_of: Array,
    p: float,
    distance: Array,
    index: Array,
) -> None:
    dimensions, last, totals = len(by_axis), uint64(distance.shape[1] - 1), np.empty(_LEAF)
    near, which = np.empty(distance.shape[1]), np.empty(distance.shape[1], np.int64)
    # A waiting range, and how far the query lies outside its cell along each axis.
    ranges, gaps = np.empty((_STACK, 2), np.int64), np.empty((_STACK, dimensions))
    start, stop = share(len(queries), part, parts)
    for query in range(uint64(start), uint64(stop)):
        own, depth = queries[query], 1
        ranges[0, 0], ranges[0, 1] = bounds[graph_of[own]], bounds[graph_of[own] + 1]
        for slot in range(len(near)):
            near[slot], which[slot] = np.inf, len(distance)
        for d in range(dimensions):
            gaps[0, d] = 0
        while depth > 0:
            depth -= 1
            top, bound = uint64(depth), 0.0
            for d in range(dimensions):
                bound = _extend(bound, gaps[top, d], p)
            if bound > near[last]:
                continue
            low, high = ranges[top, 0], ranges[top, 1]
            while high - low > _LEAF:  # Descend on the query's side; the other side waits.
                middle, top = (low + high) >> 1, uint64(depth)
                axis = uint64(axes[uint64(middle)])
                gap = targets[query, axis] - cuts[uint64(middle)]
                for d in range(dimensions):
                    gaps[top + uint64(1), d] = gaps[top, d]
                gaps[top, axis] = gap
                ranges[top, 0], ranges[top, 1] = (middle, high) if gap < 0 else (low, middle)
                low, high = (low, middle) if gap < 0 else (middle, high)
                depth += 1
            for i in range(_LEAF):
                totals[i] = 0
            for d in range(dimensions):  # A whole leaf at once, which is vectorised.
                target = targets[query, d]
                for i in range(_LEAF):
                    totals[i] = _extend(totals[i], target - by_axis[d, uint64(low + i)], p)
            for i in range(uint64(low), uint64(high)):
                total = totals[i - uint64(low)]
                if total <= near[last] and ids[i] != own:
                    _insert(near, which, total, ids[i])
        for slot in range(len(near)):
            root = np.sqrt(near[slot]) if p == 2 else near[slot] ** (1 if p == np.inf else 1 / p)
            distance[own, slot], index[own, slot] = root, which[slot]


@inlined
def _insert(near: Array, which: Array, total: float, point: int) -> None:
    slot = len(near)
    while slot > 0:
        before = uint64(slot - 1)
        if near[before] < total or (near[before] == total and which[before] < point):
            break
        if slot < len(near):
            near[uint64(slot)], which[uint64(slot)] = near[before], which[before]
        slot -= 1
    if slot < len(near):
        near[uint64(slot)], which[uint64(slot)] = total, point


@threaded_kernel
def _query_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _query(np.int64(part), parts, *args)
