"""One query's best items by inner product.

A matrix-vector product waits for memory. So a copy of the table in 8 bits first bounds each item's
score, and only the few items whose upper bound reaches the list are scored in full.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types, uint64
from numba.extending import intrinsic
from torch import Tensor

from pyg_spectral.kernels.cpu.ranking import _is_worse, _replace_worst
from pyg_spectral.kernels.cpu.runtime import Array, inlined, kernel, launch, share, threaded_kernel
from pyg_spectral.kernels.cpu.vector import pointer, store, zeros

MAX_WIDTH = 1 << 16  # Wider rows could overflow the 32-bit sums.

_TILE = 64  # items that are bounded at once, one in each vector lane
_QUERY_STEPS = 1 << 14  # A unit query is rounded to multiples of one over this.
_LOWEST = np.finfo(np.float32).min
_SCRAMBLER = np.uint64(2654435761)  # a prime, so its multiples visit every lane


class Screen:
    """The 8-bit copy of a finite, contiguous `[items, D]` table, with each row's rounding error.

    Columns are first brought to one scale, so that a large one, such as a bias, blurs no other.
    """

    def __init__(self, table: Tensor) -> None:
        count, self._width = -(-len(table) // _TILE), table.size(1) + table.size(1) % 2
        self._table = table.numpy()
        self._scales = np.abs(self._table).mean(0, dtype=np.float64)
        self._tiles = np.zeros((count, self._width // 2, _TILE, 2), np.int8)
        self._steps, self._errors = np.zeros((2, len(table)), np.float32)
        longest = _quantise(self._table, self._scales, self._tiles, self._steps, self._errors)
        self._longest_query = float(np.finfo(self._table.dtype).max) / max(longest, 1)

    def best(self, query: Array, k: int, is_allowed: Array) -> tuple[Array, Array] | None:
        """Return up to k best scores and items, the best first; None if a score may not be finite.

        The scores are those of `pair_scores`, bit for bit.
        """
        unit, upper = self._upper_bounds(query, is_allowed)
        if not unit < self._longest_query:
            return None
        scores, items = np.empty(k, query.dtype), np.empty(k, np.int64)
        count = _keep_best(upper, self._errors, unit, query, self._table, scores, items)
        return (scores, items) if count == k else (scores[:count], items[:count])

    def estimates(self, query: Array, is_allowed: Array) -> tuple[Array, Array]:
        """Return each item's rough score, -inf unless it is allowed, and how far it can be off."""
        unit, upper = self._upper_bounds(query, is_allowed)
        return unit * (upper - self._errors), unit * self._errors

    def _upper_bounds(self, query: Array, is_allowed: Array) -> tuple[float, Array]:
        """Return a unit, and each score's bound in that unit."""
        rounded, upper = np.zeros(self._width, np.int16), np.empty(len(self._steps), np.float32)
        unit = _round_query(query, self._scales, rounded)
        arguments = self._tiles, self._steps, self._errors, rounded, is_allowed, upper
        launch(_bound, _bound_threaded, self._tiles.size // 32, *arguments)
        return unit, upper


def pair_scores(queries: Tensor, table: Tensor, pairs: Tensor) -> Tensor:
    """Return the inner product of each checked pair of a query and an item. Item -1 gets -inf."""
    out = table.new_empty(pairs.size(1))
    arrays = (tensor.contiguous().numpy() for tensor in (queries, table, pairs, out))
    launch(_pair_scores, _pair_scores_threaded, len(out) * table.size(1), *arrays)
    return out


@inlined
def _inner_product(left: Array, right: Array) -> float:
    """Sum in float64 and in one fixed order, so that all callers get the same bits."""
    a = b = c = d = 0.0
    rest = len(left) % 4
    for i in range(rest):
        a += np.float64(left[i]) * right[i]
    for i in range(rest, len(left), 4):
        a += np.float64(left[uint64(i)]) * right[uint64(i)]
        b += np.float64(left[uint64(i + 1)]) * right[uint64(i + 1)]
        c += np.float64(left[uint64(i + 2)]) * right[uint64(i + 2)]
        d += np.float64(left[uint64(i + 3)]) * right[uint64(i + 3)]
    return (a + b) + (c + d)


@kernel
def _quantise(table: Array, scales: Array, tiles: Array, steps: Array, errors: Array) -> float:
    """Round each row to multiples of its own step, and return the largest sum of a row's sizes."""
    longest, width = 0.0, table.shape[1]
    for item in range(len(table)):
        step = squares = total = 0.0
        for i in range(width):
            step = max(step, abs(table[item, i]) / (scales[i] or 1.0) / 127)
        for i in range(width):
            value = table[item, i] / (scales[i] or 1.0)
            multiple = np.rint(value / (step or 1.0))
            tiles[item // _TILE, i // 2, item % _TILE, i % 2] = multiple
            squares, total = squares + (value - multiple * step) ** 2, total + abs(multiple) * step
        # A unit query's score is off by the row's rounding, its own and float32's, or underflows.
        errors[item] = math.sqrt(squares) + total * (0.5 / _QUERY_STEPS + 1e-6) + 1e-30
        steps[item], longest = step / _QUERY_STEPS, max(longest, 2 * total)
    return longest


@kernel
def _round_query(query: Array, scales: Array, rounded: Array) -> float:
    """Write the query for the scaled columns at unit length, and return what it was divided by."""
    largest = squares = 0.0
    for i in range(len(query)):
        largest = max(largest, abs(query[i] * scales[i]))
    for i in range(len(query)):
        squares += (query[i] * scales[i] / (largest or 1.0)) ** 2  # No such square underflows.
    length = largest * math.sqrt(squares) or 1.0
    for i in range(len(query) if length < np.inf else 0):
        rounded[i] = np.rint(query[i] * scales[i] / length * _QUERY_STEPS)
    return length


@intrinsic
def _add_products(typing: Any, data: Any, offset: Any, pair: Any, total: Any) -> Any:
    """Add to each lane its two int8 numbers of `data[offset:]` times the two int16 in `pair`.

    LLVM turns this pattern into one multiply-add of 16-bit pairs, where the processor has that.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, int32 = total.lanes, ir.IntType(32)
        small, short, wide = (ir.VectorType(ir.IntType(bits), 2 * lanes) for bits in (8, 16, 32))

        def chosen(vector: Any, places: Any) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(int32, lanes)([*places]))

        address = builder.bitcast(builder.gep(args[0], [args[1]]), small.as_pointer())
        pairs = chosen(builder.insert_element(args[3], args[2], int32(0)), [0] * lanes)
        factors = builder.load(address, align=1), builder.bitcast(pairs, short)
        products = builder.mul(*(builder.sext(factor, wide) for factor in factors))
        halves = (chosen(products, range(first, 2 * lanes, 2)) for first in (0, 1))
        return builder.add(args[3], builder.add(*halves))

    return total(data, types.int64, types.int32, total), emit


@inlined
def _start(array: Array) -> Any:
    return pointer(np.int64(array.ctypes.data), array)


@kernel
def _bound(
    part: int,
    parts: int,
    tiles: Array,
    steps: Array,
    errors: Array,
    query: Array,
    is_allowed: Array,
    upper: Array,
) -> None:
    pairs, sums = query.view(np.int32), np.empty(_TILE, np.int32)
    start, stop = share(len(tiles), part, parts)
    for tile in range(start, stop):
        total, first = zeros(_start(sums), _TILE), uint64(tile * _TILE)
        for i in range(len(pairs)):
            offset = (tile * len(pairs) + i) * 2 * _TILE
            total = _add_products(_start(tiles), offset, pairs[uint64(i)], total)
        store(_start(sums), 0, total)
        for lane in range(uint64(min(_TILE, len(upper) - tile * _TILE))):
            bound = np.float32(sums[lane]) * steps[first + lane] + errors[first + lane]
            upper[first + lane] = bound if is_allowed[first + lane] else np.float32(-np.inf)


@threaded_kernel
def _bound_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _bound(np.int64(part), parts, *args)


@kernel
def _first_bar(upper: Array, errors: Array, k: int) -> np.float32:
    """Return a score that k items reach: the k-th best of each lane's best lower bound."""
    lanes = _TILE * (min(4 * k, len(upper)) // _TILE + 1)
    lower = np.full(lanes, _LOWEST)
    for first in range(0, len(upper), lanes):
        for lane in range(uint64(min(lanes, len(upper) - first))):
            item = uint64(first) + lane
            lower[lane] = max(lower[lane], upper[item] - np.float32(2) * errors[item])
    bar, too_high = _LOWEST, np.float32(np.inf)
    for attempt in range(lanes):  # A bisection, on values in a scrambled order.
        value = lower[uint64(attempt) * _SCRAMBLER % uint64(lanes)]
        if bar < value < too_high:
            reached = np.int32(0)
            for lane in range(lanes):
                reached = np.int32(reached + (lower[lane] >= value))
            bar, too_high = (value, too_high) if reached >= k else (bar, value)
    return bar


@kernel
def _keep_best(
    upper: Array,
    errors: Array,
    unit: float,
    query: Array,
    table: Array,
    best_scores: Array,
    best_items: Array,
) -> int:
    """Write the best scores and items, the best first, and return how many there are."""
    scores, items, k = best_scores.reshape(1, -1), best_items.reshape(1, -1), len(best_scores)
    bar, count = _first_bar(upper, errors, k), 0
    for place in range(k):
        scores[0, place], items[0, place] = -np.inf, -1
    for first in range(0, len(upper), _TILE):
        last, reaches = min(first + _TILE, len(upper)), False
        for place in range(uint64(first), uint64(last)):
            reaches |= upper[place] >= bar
        for item in range(first, last if reaches else first):
            if upper[uint64(item)] >= bar:
                score = scores.dtype.type(_inner_product(query, table[item]))
                if _is_worse(scores[0, 0], items[0, 0], score, item):
                    _replace_worst(scores, items, 0, score, item)
                    bar, count = max(bar, np.float32(scores[0, 0] / unit)), count + 1
    for last in range(k - 1, 0, -1):  # Heapsort: the worst moves behind the shrinking heap.
        worst = scores[0, 0], items[0, 0]
        _replace_worst(scores[:, :last], items[:, :last], 0, scores[0, last], items[0, last])
        scores[0, last], items[0, last] = worst
    return min(count, k)


@kernel
def _pair_scores(
    part: int, parts: int, queries: Array, table: Array, pairs: Array, out: Array
) -> None:
    start, stop = share(len(out), part, parts)
    for i in range(start, stop):
        row, item = pairs[0, i], pairs[1, i]
        out[i] = -np.inf if item < 0 else _inner_product(queries[row], table[item])


@threaded_kernel
def _pair_scores_threaded(parts: int, *args: Any) -> None:
    for part in prange(parts):
        _pair_scores(np.int64(part), parts, *args)
