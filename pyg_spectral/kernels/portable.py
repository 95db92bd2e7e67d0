"""The primitives in plain torch, for any device and dtype."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Addend = tuple[float, Tensor]  # a coefficient and the signal that it multiplies

_GATHER_LIMIT = 1 << 24  # elements gathered at once, so that memory stays below entries x width
_CSR_DEVICES = "cuda", "cpu"


class Rows(NamedTuple):
    """A matrix's entries in compressed-row order."""

    offsets: Tensor
    columns: Tensor
    order: Tensor | None  # each entry's place in the input, if it moved
    longest: int = 2**31  # No row has more entries.


def equal(left: Tensor, right: Tensor) -> bool:
    """Tell whether two tensors of one shape hold the same numbers."""
    return torch.equal(left, right)


def compress(rows: Tensor, columns: Tensor, num_rows: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """Sort entries stably by row; return the row offsets, the columns and the permutation.

    The permutation may be None if no entry moved.
    """
    sorted_rows, order = rows.sort(stable=True)
    bounds = torch.arange(num_rows + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(sorted_rows, bounds, out_int32=True), columns[order], order.int()


def pair_keys(pairs: Tensor) -> Tensor:
    """Return the distinct `user << 32 | item` of int64 `[2, E]` pairs, ascending."""
    return (pairs[0] << 32 | pairs[1]).unique()


def mirrored_pairs(keys: Tensor, num_nodes: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the sorted, normalised edges both ways of such keys, with items above all users."""
    keys = torch.cat([keys, (keys << 32 | keys >> 32).sort().values])
    edge_index = torch.stack([keys >> 32, keys & 0xFFFFFFFF])
    scale = edge_index[0].bincount(minlength=num_nodes).to(dtype).rsqrt()
    return edge_index, scale[edge_index[0]] * scale[edge_index[1]]


def select_rows(
    offsets: Tensor, columns: Tensor, values: Tensor, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the offsets, `[2, E]` (column, row) places and values of a matrix of some rows."""
    counts = offsets[rows + 1] - offsets[rows]
    new_offsets = F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))
    owner = torch.repeat_interleave(counts)
    entries = (
        torch.arange(len(owner), device=rows.device) + (offsets[rows] - new_offsets[:-1])[owner]
    )
    return new_offsets, torch.stack([columns[entries], owner]), values[entries]


def product(
    rows: Rows, values: Tensor, x: Tensor, out: Tensor, scale: float, addends: Sequence[Addend]
) -> None:
    """Write `scale * A @ x` plus up to two addends to `out`, which may be an addend but not `x`.

    Signals in bfloat16 are summed in the values' float32.
    """
    if x.dim() == 2 and x.dtype == values.dtype:
        return _matrix_product(rows, values, x, out, scale, addends)
    table = x.movedim(-2, 0).to(torch.promote_types(x.dtype, values.dtype)).contiguous()
    table = torch.view_as_real(table.resolve_conj()) if x.is_complex() else table
    total = table.new_empty(out.size(-2), *table.shape[1:])
    _matrix_product(rows, values, table.flatten(1), total.flatten(1), scale, ())
    total = (torch.view_as_complex(total) if x.is_complex() else total).movedim(0, -2)
    for coefficient, signal in addends:
        total.add_(signal, alpha=coefficient)
    out.copy_(total)


def _matrix_product(
    rows: Rows, values: Tensor, x: Tensor, out: Tensor, scale: float, addends: Sequence[Addend]
) -> None:
    """`product` for `[N, C]` signals of the values' dtype."""
    # The sum is added to what `out` holds, so an addend that is `out` must come first.
    (beta, start), *others = sorted(addends, key=lambda a: a[1] is not out) or [(0, out)]
    size = out.size(0), x.size(0)
    # cuSPARSE takes unsorted columns, but no more entries than the matrix has places. Its manual
    # does not promise that repeated entries add up; PyG's `EdgeIndex.matmul` relies on that too.
    if x.device.type in _CSR_DEVICES and 0 < len(values) <= math.prod(size):
        _silence_csr_warning()
        arrays = rows.offsets, rows.columns.contiguous(), values.contiguous()
        matrix = torch.sparse_csr_tensor(*arrays, size, device=x.device, check_invariants=False)
        x = x if _is_aligned_block(x) else x.clone(memory_format=torch.contiguous_format)
        total = out if _is_aligned_block(out) else out.new_empty(out.shape)
        # As in torch's own product, a NaN in unwritten memory is not left for `beta=0` to remove.
        start = start if addends else total.zero_()
        torch.addmm(start, matrix, x, beta=beta, alpha=scale, out=total)
        if total is not out:
            out.copy_(total)
    else:
        total = F.embedding_bag(
            rows.columns,
            x.contiguous(),
            rows.offsets,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        ).mul_(scale)
        out.copy_(total.add_(start, alpha=beta) if addends else total)
    for coefficient, signal in others:
        out.add_(signal, alpha=coefficient)


def _is_aligned_block(signal: Tensor) -> bool:
    """Some releases of cuSPARSE fault on a vector that does not start at a multiple of 16 bytes."""
    return signal.is_contiguous() and int(signal.storage_offset()) * signal.element_size() % 16 == 0


@functools.cache
def _silence_csr_warning() -> None:
    """torch says once that CSR tensors are in beta, which is nothing that our caller did."""
    with warnings.catch_warnings(action="ignore"):
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def dense_product(left: Tensor, right: Tensor, out: Tensor) -> None:
    """Write the `[B, M, K] @ [B, K, N]` product to `out`."""
    torch.bmm(left, right, out=out)


def entry_products(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Return the inner product of `left[:, row]` and `right[:, column]` for each entry."""
    step = max(1, _GATHER_LIMIT // max(1, left.size(0) * left.size(2)))
    chunks = zip(rows.split(step), columns.split(step), strict=True)
    return torch.cat([(left[:, i] * right[:, j].conj()).real.sum((0, 2)) for i, j in chunks])


def row_max(offsets: Tensor, columns: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum of `x` over each row's columns, and the lowest column that has it.

    NaN counts as the largest value. No row is empty, and each row's columns ascend.
    """
    rows = torch.repeat_interleave(offsets.diff().long(), output_size=len(columns))
    members = x[:, columns]
    index = rows.view(1, -1, 1).expand_as(members)
    shape = (x.size(0), len(offsets) - 1, x.size(2))
    best = x.new_empty(shape).scatter_reduce_(1, index, members, "amax", include_self=False)
    wins = (members == best[:, rows]) | members.isnan()
    candidates = torch.where(wins, columns.view(1, -1, 1), x.size(1))
    winner = columns.new_empty(shape)
    return best, winner.scatter_reduce_(1, index, candidates, "amin", include_self=False)


def route_to_winners(rows: Tensor, winner: Tensor, x: Tensor) -> Tensor:
    """Undo `row_max`: column j, of row `rows[j]`, gets that row's `x` where it won, else 0."""
    nodes = torch.arange(len(rows), device=x.device).view(1, -1, 1)
    return torch.where(winner[:, rows] == nodes, x[:, rows], 0)


def keep_best(
    scores: Tensor,
    first: int,
    users: Tensor,
    names: Tensor,
    seen: tuple[Tensor, Tensor],
    best: tuple[Tensor, Tensor],
) -> None:
    """Merge a tile of scores, which may be overwritten, into its users' best scores and names.

    `scores[i, j]` is user `users[i]`'s for column `first + j`, which is called `names[first + j]`.
    `seen` holds the offsets and ascending columns to leave out. A row of `best` starts as -inf
    and -1, and has no order. The lower name wins a tie. The `cpu` kernel alone takes names that do
    not ascend, and keeps each row's worst score first.
    """
    (count, width), k = scores.shape, best[0].size(1)
    _, (column, row), _ = select_rows(*seen, seen[1], users)
    column = column - first
    ceiling = torch.where((column >= 0) & (column < width), -torch.inf, torch.inf).to(scores.dtype)
    scores = scores.contiguous()
    places = row.long() * width + column.clamp(0, width - 1)
    scores.view(-1).scatter_reduce_(0, places, ceiling, "amin")  # A mask would synchronise.
    group = 1 << ((width // k).bit_length() + 1) // 2  # about as many members as groups
    # Each contender takes about 40 bytes of work space; all of them take less than the tile.
    step = max(count * width // (12 * k * (group + 1)), 16)
    for some, tile in zip(users.split(step), scores.split(step), strict=True):
        columns = _contenders(tile, k, group)
        all_scores = torch.cat([best[0][some], tile.gather(1, columns)], dim=1)
        all_names = torch.cat([best[1][some], names[first:][columns]], dim=1)
        chosen = _best_places(all_scores, all_names, k)
        best[0][some], best[1][some] = all_scores.gather(1, chosen), all_names.gather(1, chosen)


def _contenders(scores: Tensor, k: int, group: int) -> Tensor:
    """Return columns that hold each row's k best, after one pass where `topk` makes several.

    The k best lie in the k groups of adjacent columns whose maxima are best, or after the last.
    """
    count, width = scores.shape
    columns, groups = torch.arange(width, device=scores.device), width // group
    if groups <= k:
        return columns.expand(count, -1)
    maxima = scores[:, : groups * group].unflatten(1, (groups, group)).amax(2)
    starts = _best_places(maxima, columns[:groups], k) * group
    members = (starts.unsqueeze(2) + columns[:group]).flatten(1)
    return torch.cat([members, columns[groups * group :].expand(count, -1)], dim=1)


def _best_places(scores: Tensor, names: Tensor, k: int) -> Tensor:
    """Return where each row's k best lie, in no order. The lower name wins a tie."""
    last = scores.topk(k, sorted=False).values.amin(1, keepdim=True)
    standing = torch.where(scores == last, names.int(), 2**31 - 1).masked_fill_(scores > last, -2)
    return standing.topk(k, largest=False, sorted=False).indices
