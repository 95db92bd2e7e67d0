"""The sparse product with its fused step, and its gradient with respect to the entries.

To share out long rows, the entries are cut into equal spans. A first kernel sums each span that
lies within one row. A row then adds those sums to its few other entries.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_spectral.kernels.gpu.runtime import TILE, accumulator, launch, place, power_of_two, tiles
from pyg_spectral.kernels.memory import materialised, with_adjacent_channels
from pyg_spectral.kernels.portable import Addend, Rows

_SPAN = 128
_CHANNELS = 64  # the widest tile; a row of it is two cache lines of float32


def product(
    rows: Rows, values: Tensor, x: Tensor, out: Tensor, scale: float, addends: Sequence[Addend]
) -> None:
    (y_scale, y), (z_scale, z), *_ = *addends, (0, out), (0, out)
    if x.dim() == 2:
        x, out, y, z = x[None], out[None], y[None], z[None]
    (blocks, num_rows, width), count = out.shape, len(values)
    x, y, z = map(with_adjacent_channels, (x, y, z))
    matrix = rows.offsets, rows.columns, materialised(values).contiguous()
    channels = power_of_two(width, _CHANNELS)
    constants = {"CHANNELS": channels, "SPAN": _SPAN, "SUM": accumulator(x)}
    is_split = rows.longest >= 2 * _SPAN
    sums, num_spans = out, count // _SPAN  # Unless rows are split, `sums` is never read.
    if is_split:
        dtype = torch.promote_types(x.dtype, torch.float32)
        sums = x.new_empty((blocks, num_spans, width), dtype=dtype)
        launch(
            _sum_spans,
            (blocks, num_spans, tiles(width, channels)),
            *(*matrix, x, sums, num_rows, num_spans, width, *x.stride()[:2]),
            ENTRIES=min(TILE // channels, _SPAN),
            **constants,
        )
    entries = power_of_two(count // (2 * num_rows), 16)  # about half a typical row at a time
    tile_rows = TILE // (entries * channels)
    launch(
        _sum_rows,
        (blocks, tiles(num_rows, tile_rows), tiles(width, channels)),
        *(*matrix, sums, x, out, y, z, float(scale), float(y_scale), float(z_scale)),
        *(num_rows, num_spans, width),
        *(stride for signal in (x, out, y, z) for stride in signal.stride()[:2]),
        ROWS=tile_rows,
        ENTRIES=entries,
        ADDENDS=len(addends),
        IS_SPLIT=is_split,
        **constants,
    )


@triton.jit
def _sum_spans(
    offsets, columns, values, x, sums, num_rows, num_spans, width, x_block, x_row,
    ENTRIES: tl.constexpr, CHANNELS: tl.constexpr, SPAN: tl.constexpr, SUM: tl.constexpr,
):  # fmt: skip
    block, span, channels = place(num_spans, width, 1, CHANNELS)
    first = span * SPAN
    low, high = tl.full((), 0, tl.int64), tl.full((), 0, tl.int64) + num_rows
    while high - low > 1:  # Find the row of the span's first entry.
        middle = (low + high) // 2
        is_before = tl.load(offsets + middle) <= first
        low, high = tl.where(is_before, middle, low), tl.where(is_before, high, middle)
    if tl.load(offsets + high) >= first + SPAN:
        total, wanted = tl.zeros((ENTRIES, CHANNELS), SUM), channels < width
        for start in range(0, SPAN, ENTRIES):
            entries = first + start + tl.arange(0, ENTRIES)
            sources = x + block * x_block + tl.load(columns + entries).to(tl.int64) * x_row
            signal = tl.load(sources[:, None] + channels[None, :], wanted[None, :], 0)
            total += tl.load(values + entries).to(SUM)[:, None] * signal.to(SUM)
        tl.store(sums + (block * num_spans + span) * width + channels, tl.sum(total, 0), wanted)


@triton.jit
def _gathered(starts, present, channels, width):
    """Load the `[ROWS, ENTRIES, CHANNELS]` numbers of some rows, with zeros for absent ones."""
    mask = present[:, :, None] & (channels < width)[None, None, :]
    return tl.load(starts[:, :, None] + channels[None, None, :], mask, 0)


@triton.jit
def _sum_rows(
    offsets, columns, values, sums, x, out, y, z,
    scale: tl.float64, y_scale: tl.float64, z_scale: tl.float64, num_rows, num_spans, width,
    x_block, x_row, out_block, out_row, y_block, y_row, z_block, z_row,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, CHANNELS: tl.constexpr, SPAN: tl.constexpr,
    SUM: tl.constexpr, ADDENDS: tl.constexpr, IS_SPLIT: tl.constexpr,
):  # fmt: skip
    block, first_row, channels = place(num_rows, width, ROWS, CHANNELS)
    rows = (first_row + tl.arange(0, ROWS))[:, None]
    first = tl.load(offsets + rows, rows < num_rows, 0).to(tl.int64)
    count = tl.load(offsets + rows + 1, rows < num_rows, 0) - first
    total, lanes = tl.zeros((ROWS, ENTRIES, CHANNELS), SUM), tl.arange(0, ENTRIES)[None, :]

    if IS_SPLIT:
        first_span = (first + SPAN - 1) // SPAN
        spans = tl.maximum((first + count) // SPAN - first_span, 0)
        done, most = tl.full((), 0, tl.int64), tl.max(spans)
        while done < most:
            starts = sums + (block * num_spans + first_span + done + lanes) * width
            total += _gathered(starts, done + lanes < spans, channels, width)
            done += ENTRIES
        count -= spans * SPAN

    done, most = tl.full((), 0, tl.int64), tl.max(count)
    while done < most:
        entries, present = first + done + lanes, done + lanes < count
        if IS_SPLIT:  # Step over the spans.
            entries = tl.where(entries < first_span * SPAN, entries, entries + spans * SPAN)
        starts = x + block * x_block + tl.load(columns + entries, present, 0).to(tl.int64) * x_row
        weights = tl.load(values + entries, present, 0).to(SUM)
        total += weights[:, :, None] * _gathered(starts, present, channels, width).to(SUM)
        done += ENTRIES

    result = tl.full((), scale, SUM) * tl.sum(total, 1)
    channels = channels[None, :]
    inside = (rows < num_rows) & (channels < width)
    if ADDENDS > 0:
        addend = tl.load(y + block * y_block + rows * y_row + channels, inside, 0)
        result += tl.full((), y_scale, SUM) * addend.to(SUM)
    if ADDENDS > 1:
        addend = tl.load(z + block * z_block + rows * z_row + channels, inside, 0)
        result += tl.full((), z_scale, SUM) * addend.to(SUM)
    # `out` may be an addend, and in a small tile several threads read the number that one writes.
    tl.debug_barrier()
    tl.store(out + block * out_block + rows * out_row + channels, result, inside)


def entry_products(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    (blocks, _, width), out = left.shape, left.new_empty(len(rows))
    left, right = with_adjacent_channels(left), with_adjacent_channels(right)
    channels = power_of_two(width, _CHANNELS)
    launch(
        _entry_products,
        (tiles(len(rows), TILE // channels),),
        *(rows, columns, left, right, out, len(rows), blocks, width),
        *(*left.stride()[:2], *right.stride()[:2]),
        ENTRIES=TILE // channels,
        CHANNELS=channels,
        SUM=accumulator(left),
    )
    return out


@triton.jit
def _entry_products(
    rows, columns, left, right, out, count, blocks, width,
    left_block, left_row, right_block, right_row,
    ENTRIES: tl.constexpr, CHANNELS: tl.constexpr, SUM: tl.constexpr,
):  # fmt: skip
    entries = tl.program_id(0).to(tl.int64) * ENTRIES + tl.arange(0, ENTRIES)
    present = entries < count
    lefts = left + tl.load(rows + entries, present, 0).to(tl.int64)[:, None] * left_row
    rights = right + tl.load(columns + entries, present, 0).to(tl.int64)[:, None] * right_row
    total, channel_tiles = tl.zeros((ENTRIES, CHANNELS), SUM), (width + CHANNELS - 1) // CHANNELS
    step = tl.full((), 0, tl.int64)
    while step < blocks * channel_tiles:
        block = step // channel_tiles
        channels = step % channel_tiles * CHANNELS + tl.arange(0, CHANNELS)[None, :]
        mask = present[:, None] & (channels < width)
        one = tl.load(lefts + block * left_block + channels, mask, 0).to(SUM)
        total += one * tl.load(rights + block * right_block + channels, mask, 0).to(SUM)
        step += 1
    tl.store(out + entries, tl.sum(total, 1), present)
