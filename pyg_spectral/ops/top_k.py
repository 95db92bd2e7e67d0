"""Exact top-k ranking in bounded memory."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral import kernels
from pyg_spectral._checks import check_count, check_index_vector, first_true
from pyg_spectral._modes import at_least_float32
from pyg_spectral.graph.pairs import count_sides, pair_keys

_FEW_USERS = 128  # for fewer, sorting and tiling the items takes longer than scoring them
_DEVICE_TILE = 1 << 14  # scores for each of `batch_size` users


def check_num_results(num_users: int, k: int) -> None:
    check_count(num_users * k, "users times k", most=1 << 30)


class BestItems:
    """Each user's k best items so far. Scores are offered a tile at a time.

    Args:
        size: The numbers of users and items.
        k: Items to keep for each user.
        items: The distinct items in the running, in the order of the tiles' columns. Off the host
            they must ascend.
        exclude: Checked `[2, E]` pairs of user and item that never count.
        like: Has the scores' dtype and device.
    """

    def __init__(
        self, size: tuple[int, int], k: int, items: Tensor, exclude: OptTensor, like: Tensor
    ) -> None:
        self.k = check_count(k, "k", least=1)
        check_num_results(size[0], self.k)
        shape = size[0], max(min(self.k, len(items)), 1)
        self._best = like.new_full(shape, -torch.inf), items.new_full(shape, -1)
        self._items, self._seen = items, _seen_columns(size, items, exclude)

    def offer(self, scores: Tensor, users: Tensor, first: int = 0) -> None:
        """Take some users' scores for the columns from `first` on. They may be overwritten."""
        kernels.backend(scores).keep_best(scores, first, users, self._items, self._seen, self._best)

    def threshold(self, users: Tensor) -> Tensor:
        """Return the score that an item must reach to enter each user's list. On the host only."""
        return self._best[0][:, 0].index_select(0, users)

    def result(self) -> tuple[Tensor, Tensor]:
        items, by_item = self._best[1].sort()
        scores, by_score = self._best[0].gather(1, by_item).sort(descending=True, stable=True)
        padding = (0, self.k - scores.size(1))
        # The larger tensor first, so that a k beyond the memory fails before anything is filled.
        items = F.pad(items.gather(1, by_score), padding, value=-1)
        return F.pad(scores, padding, value=-torch.inf), items


def _seen_columns(
    size: tuple[int, int], items: Tensor, exclude: OptTensor
) -> tuple[Tensor, Tensor]:
    """Return the columns to leave out, as compressed rows."""
    exclude = items.new_empty(2, 0) if exclude is None else exclude
    column_of = items.new_full((size[1],), -1)
    column_of[items] = torch.arange(len(items), device=items.device)
    users, seen = exclude.to(items)
    pairs = torch.stack([users, column_of.index_select(0, seen)])
    if len(items) < size[1]:
        pairs = pairs[:, pairs[1] >= 0]
    keys = pair_keys(pairs)
    bounds = torch.arange(size[0] + 1, device=items.device) << 32
    return torch.searchsorted(keys, bounds, out_int32=True), keys.int()


def candidate_items(candidates: OptTensor, num_items: int, device: torch.device) -> Tensor:
    """Return the distinct candidates, or all items."""
    if candidates is None:
        return torch.arange(num_items, device=device)
    return check_index_vector(candidates, num_items, "candidates", "items").to(device).unique()


@torch.no_grad()
def top_k(
    user_embedding: Tensor,
    item_embedding: Tensor,
    k: int,
    exclude: OptTensor = None,
    candidates: OptTensor = None,
    batch_size: int = 2048,
) -> tuple[Tensor, Tensor]:
    """Return each user's k best `(scores, items)`. `recommend.top_k` documents the arguments."""
    queries, table = checked_embeddings(user_embedding, item_embedding)
    batch_size = check_count(batch_size, "batch_size", least=1)
    items = candidate_items(candidates, len(table), table.device)
    if exclude is not None:
        count_sides(exclude, len(queries), len(table), name="exclude")
    size, users = (len(queries), len(table)), torch.arange(len(queries), device=table.device)
    if len(users) < _FEW_USERS or len(items) == 0 or not kernels.is_on_host(table):
        best, width = BestItems(size, k, items, exclude, table), min(len(items), 1 << 18) or 1
        # Whole rows of scores take the fewest merges, so a tile has fewer users instead.
        height = max(min(batch_size, batch_size * _DEVICE_TILE // width), 1)
        buffer = table.new_empty(min(height, len(users)) * width)
        for first in range(0, len(items), width):
            rows = slice(first, first + width)
            block = table[rows] if len(items) == len(table) else table[items[rows]]
            for some, query in zip(users.split(height), queries.split(height), strict=True):
                scores = buffer[: len(some) * len(block)].view(len(some), len(block))
                with torch.autocast(table.device.type, enabled=False):
                    best.offer(torch.mm(query, block.t(), out=scores), some, first)
        return best.result()

    # With the longest items first, a user is done once no later one could reach the list.
    lengths, order = table.norm(dim=1)[items].sort(descending=True)
    best = BestItems(size, k, items[order], exclude, table)
    width = 256  # A tile of scores stays in the processor's cache.
    tiles = [table[part].t().contiguous()[None] for part in items[order].split(width)]
    slack = 1 + 4 * (table.size(1) + 2) * torch.finfo(table.dtype).eps  # for rounding
    reach = slack * queries.norm(dim=1)
    buffer = table.new_empty(min(batch_size, len(users)) * width)
    for active in users.split(batch_size):
        for index, tile in enumerate(tiles):
            if index % 8 == 0:
                active = active[reach[active] * lengths[index * width] >= best.threshold(active)]
                if len(active) == 0:
                    break
                block = queries.index_select(0, active)[None]
            scores = buffer[: len(active) * tile.size(2)].view(1, len(active), -1)
            kernels.backend(scores).dense_product(block, tile, scores)
            best.offer(scores[0], active, index * width)
    return best.result()


def checked_embeddings(users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    if users.dim() != 2 or items.dim() != 2 or users.size(1) != items.size(1):
        raise ValueError(
            f"The embeddings must be [users, D] and [items, D] (got {list(users.shape)} and "
            f"{list(items.shape)})"
        )
    check_count(len(users) + len(items), "the number of users and items")
    largest = []
    for side, table in (("User", users), ("Item", items)):
        low, high = map(float, table.aminmax()) if table.numel() > 0 else (0, 0)
        if not -math.inf < low <= high < math.inf:
            culprit = first_true(~table.isfinite())
            raise ValueError(f"{side} {culprit} has a NaN or infinite embedding")
        largest.append(max(-low, high))
    dtype = torch.promote_types(users.dtype, items.dtype)
    users, items = (
        at_least_float32(users.detach().to(dtype)),
        at_least_float32(items.detach().to(dtype)),
    )
    if users.size(1) * largest[0] * largest[1] > torch.finfo(users.dtype).max:
        raise ValueError(f"Scores would overflow, since the embeddings reach {max(largest):g}")
    return users, items
