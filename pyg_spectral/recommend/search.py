"""Finding the best items, for one request and for many. Ties go to the lower item."""

import functools
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral import kernels
from pyg_spectral._checks import check_count
from pyg_spectral.kernels.cpu.one_request import MAX_WIDTH, Screen, pair_scores
from pyg_spectral.ops.top_k import check_num_results, checked_embeddings, top_k

OneList: TypeAlias = tuple[np.ndarray, np.ndarray]  # scores and items, the best first
Lists: TypeAlias = tuple[Tensor, Tensor]  # the same as `[users, k]`, padded with -inf and -1

_SPARE = 4  # items beyond k in a shortlist; with these, rounding seldom leaves its end in doubt
_FEW_QUERIES = 32  # for fewer, setting up a batch takes longer than asking one by one
_SCREENED_SHARE = 1 / 16  # fewer allowed items than this are scored at once, without bounds


class InnerProducts:
    """Ranks a table's rows by their inner products with queries.

    On the CPU all methods give a query and a row the same score, bit for bit. So a list does not
    depend on what else was asked for with it.
    """

    def __init__(self, table: Tensor) -> None:
        self.table = checked_embeddings(table[:0], table)[1].contiguous()

    @functools.cached_property
    def screen(self) -> Screen | None:
        return screen_of(self.table)

    def scores(self, queries: Tensor) -> Tensor:
        """Return `[queries, rows]` scores, with the rounding of torch's product."""
        with torch.autocast(self.table.device.type, enabled=False):
            return queries.to(self.table.dtype) @ self.table.t()

    def of_pairs(self, queries: Tensor, pairs: Tensor) -> Tensor:
        """Return the scores of `[2, E]` pairs of a query and a row."""
        queries, table = queries.to(self.table.dtype), self.table
        if kernels.is_on_host(table):
            return pair_scores(queries, table, pairs)
        rows, items = pairs.to(table.device)
        return kernels.backend(table).entry_products(rows, items, queries[None], table[None])

    def for_one(self, query: np.ndarray, k: int, is_allowed: np.ndarray) -> OneList:
        """Rank the allowed rows for a query that `on_host` gave."""
        has_many = np.count_nonzero(is_allowed) > _SCREENED_SHARE * len(is_allowed)
        if has_many and self.screen and (best := self.screen.best(query, k, is_allowed)):
            return best
        queries = torch.from_numpy(query[None]).to(self.table.device)
        if not kernels.is_on_host(queries):
            return best_of(self.scores(queries)[0].cpu().numpy(), k, is_allowed)
        items = np.flatnonzero(is_allowed)
        pairs = torch.from_numpy(np.stack([np.zeros_like(items), items]))
        scores, places = best_of(self.of_pairs(queries, pairs).numpy(), k)
        return scores, items[places]

    def on_host(self, queries: Tensor) -> np.ndarray:
        return queries.to("cpu", self.table.dtype).contiguous().numpy()

    def for_many(
        self, queries: Tensor, k: int, exclude: Tensor, candidates: OptTensor, batch_size: int
    ) -> Lists:
        queries, table = queries.to(self.table.dtype), self.table
        if not kernels.is_on_host(table) or table.numel() == 0:
            return top_k(queries, table, k, exclude, candidates, batch_size)
        if len(queries) < _FEW_QUERIES:
            check_count(batch_size, "batch_size", least=1)
            best, is_open = no_lists(len(queries), k, table.dtype), np.ones(len(queries), bool)
        else:
            best, is_open = self._from_shortlists(queries, k, exclude, candidates, batch_size)
        (scores, items), is_candidate = map(Tensor.numpy, best), mask_of(candidates, len(table))
        users, unwanted = exclude.numpy()[:, is_open[exclude[0].numpy()]]
        by_user, vectors = np.argsort(users), self.on_host(queries)
        for row in np.flatnonzero(is_open):
            low, high = users.searchsorted((row, row + 1), sorter=by_user)
            is_allowed = is_candidate.copy()
            is_allowed[unwanted[by_user[low:high]]] = False
            found = self.for_one(vectors[row], min(k, len(table)), is_allowed)
            scores[row, : len(found[0])], items[row, : len(found[1])] = found
        return best

    def _from_shortlists(
        self, queries: Tensor, k: int, exclude: Tensor, candidates: OptTensor, batch_size: int
    ) -> tuple[Lists, np.ndarray]:
        """Rescore what matrix products find, and mark lists that their rounding leaves in doubt."""
        table = self.table
        rough, items = top_k(queries, table, k + _SPARE, exclude, candidates, batch_size)
        items = items.sort().values
        rows = torch.arange(len(queries), device="cpu")[:, None].expand_as(items)
        exact = self.of_pairs(queries, torch.stack([rows, items]).flatten(1)).view_as(rough)
        scores, order = exact.sort(descending=True, stable=True)
        best = scores[:, :k].contiguous(), items.gather(1, order[:, :k])
        lengths = queries.norm(dim=1) * table.norm(dim=1).max()
        error = (table.size(1) + 2) * torch.finfo(table.dtype).eps * lengths
        return best, (rough[:, -1] + error > best[0][:, -1]).numpy()


def screen_of(table: Tensor) -> Screen | None:
    is_possible = kernels.is_on_host(table) and table.numel() > 0 and table.size(1) <= MAX_WIDTH
    return Screen(table.contiguous()) if is_possible else None


def mask_of(items: OptTensor, num_items: int) -> np.ndarray:
    """Mark some items, or all."""
    mask = np.full(num_items, items is None)
    if items is not None:
        mask[items.numpy()] = True
    return mask


def best_of(scores: np.ndarray, k: int, is_allowed: np.ndarray | None = None) -> OneList:
    """Return the k best scores above -inf, and their places."""
    check_scores(scores)
    if is_allowed is not None:
        scores = np.where(is_allowed, scores, scores.dtype.type(-np.inf))
    bar = -np.inf
    if k < len(scores):  # Each run's best stands for the run: `partition` is slow on many ties.
        runs = np.arange(0, len(scores), max(len(scores) // (16 * k), 1))
        bar = np.partition(np.maximum.reduceat(scores, runs), -k)[-k]
    places = np.flatnonzero(scores >= bar if bar > -np.inf else scores > bar)
    places = places[np.argsort(-scores[places], kind="stable")[:k]]
    return scores[places], places


def best_of_pairs(pairs: Tensor, scores: Tensor, num_users: int, k: int) -> Lists:
    """Return each user's k best of some scored pairs, which are distinct and on the CPU."""
    check_scores(scores)
    pairs, scores = pairs[:, scores > -torch.inf], scores[scores > -torch.inf]
    order = torch.from_numpy(np.lexsort((pairs[1].numpy(), -scores.numpy(), pairs[0].numpy())))
    users, items = pairs[:, order]
    places = torch.arange(len(users), device="cpu") - torch.searchsorted(users, users)
    best, kept = no_lists(num_users, k, scores.dtype), places < k
    for table, values in zip(best, (scores[order], items), strict=True):
        table[users[kept], places[kept]] = values[kept]
    return best


def no_lists(num_users: int, k: int, dtype: torch.dtype) -> Lists:
    check_num_results(num_users, k)
    scores = torch.full((num_users, k), -torch.inf, dtype=dtype, device="cpu")
    return scores, torch.full((num_users, k), -1, device="cpu")


def check_scores(scores: Tensor | np.ndarray) -> None:
    if 0 not in scores.shape and not scores.max() < np.inf:
        raise ValueError("A score is NaN or +inf. Only -inf has a meaning: never list this item")
