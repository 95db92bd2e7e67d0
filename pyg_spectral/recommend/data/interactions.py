"""Who has which item."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from pyg_spectral._checks import check_count
from pyg_spectral.builders.bipartite import bipartite_adjacency
from pyg_spectral.graph.formats import plain
from pyg_spectral.graph.pairs import count_sides, pair_keys
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.kernels.cpu.building import peel
from pyg_spectral.recommend.data import splits
from pyg_spectral.recommend.data.cells import read_ids, read_likings, read_times
from pyg_spectral.recommend.data.columns import Column, find_columns, wanted_columns
from pyg_spectral.recommend.data.ids import Ids
from pyg_spectral.transforms.bipartite_adjacency import (
    BipartiteAdjacency,
    find_relation,
    one_relation,
)


class Interactions:
    """Distinct user-item pairs, with the raw ids and times that came with them.

    Args:
        pairs: `[2, E]` users and items, both numbered from 0. A repeated pair counts once.
        num_users: By default the number of `user_ids`, else the largest user plus one.
        num_items: Likewise.
        user_ids: Each user's raw id: text or a whole number. By default, its index.
        item_ids: Likewise.
        time: Each pair's number or date. A repeated pair keeps its earliest.

    Attributes:
        pairs: The pairs on the CPU, sorted by user and item.
        time: Their times as a NumPy array, or None.
        num_skipped: The rows of a file or frame that were left out for lack of an id.

    Example:
        >>> data = Interactions.from_ids(["ann", "bob", "ann"], ["tea", "tea", "jam"])
        >>> data.pairs.tolist(), data.item_ids
        ([[0, 0, 1], [0, 1, 1]], ['jam', 'tea'])
    """

    def __init__(
        self,
        pairs: Tensor | np.ndarray,
        num_users: int | None = None,
        num_items: int | None = None,
        user_ids: Iterable[Any] | None = None,
        item_ids: Iterable[Any] | None = None,
        time: Any = None,
    ) -> None:
        pairs = torch.tensor(pairs) if isinstance(pairs, np.ndarray | list) else pairs
        users = _checked_ids(user_ids, num_users, "user")
        items = _checked_ids(item_ids, num_items, "item")
        counts = (
            num_users if users is None else len(users),
            num_items if items is None else len(items),
        )
        self.num_users, self.num_items = count_sides(pairs, *counts)
        self.user_ids = Ids(self.num_users, "user") if users is None else users
        self.item_ids = Ids(self.num_items, "item") if items is None else items
        keys = pair_keys(pairs).cpu().numpy()
        self.pairs = torch.from_numpy(np.stack([keys >> 32, keys & 0xFFFFFFFF]))
        self.time, self.num_skipped = None, 0
        if time is not None:
            times = read_times(time, np.ones(pairs.size(1), bool))
            user, item = plain(pairs).long().cpu().numpy()
            row_keys = user << 32 | item
            order = np.lexsort((times, row_keys))
            self.time = times[order[np.searchsorted(row_keys[order], keys)]]

    @classmethod
    def from_ids(
        cls,
        users: Any,
        items: Any,
        time: Any = None,
        *,
        rating: Any = None,
        min_rating: float | None = None,
    ) -> "Interactions":
        """Number two columns of raw ids, in sorted order. Rows that lack an id are left out.

        With `rating`, only rows with a positive one, of at least `min_rating`, are kept.
        """
        columns = {"user": users, "item": items, "time": time, "rating": rating}
        return cls.from_columns(columns, min_rating)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: Column = None,
        item: Column = None,
        time: Column = None,
        *,
        rating: Column = None,
        min_rating: float | None = None,
        time_format: str | None = None,
        decimal: str | None = None,
    ) -> "Interactions":
        """Read a pandas, Polars or Arrow table, as `read_interactions` reads a file.

        Ids that are whole numbers stay numbers.
        """
        is_arrow = hasattr(type(frame), "column_names")
        names = list(frame.column_names if is_arrow else frame.columns)
        positions = find_columns(names, wanted_columns(user, item, time, rating))
        columns = {
            role: frame.iloc[:, i] if hasattr(frame, "iloc") else frame[i if is_arrow else names[i]]
            for role, i in positions.items()
        }
        return cls.from_columns(columns, min_rating, time_format, decimal)

    @classmethod
    def from_columns(
        cls,
        columns: Mapping[str, Any],
        min_rating: float | None,
        time_format: str | None = None,
        decimal: str | None = None,
        as_text: bool = False,
    ) -> "Interactions":
        """Read the columns "user", "item", "time" and "rating". Every table comes through here."""
        (user_ids, users), (item_ids, items) = (
            read_ids(columns[role], role, as_text) for role in ("user", "item")
        )
        if len(users) != len(items):
            raise ValueError(f"There are {len(users)} users for {len(items)} items")
        _check_no_group_titles(user_ids, users[items < 0])
        kept = (users >= 0) & (items >= 0)
        num_skipped = len(kept) - int(kept.sum())
        if num_skipped == len(kept) > 0:
            raise ValueError("There is no row with both a user and an item. Check the columns")
        kept = _liked(kept, columns.get("rating"), min_rating, decimal)
        time = columns.get("time")
        time = None if time is None else read_times(time, kept, time_format, decimal)
        data = cls._renumbered([users[kept], items[kept]], user_ids, item_ids, time)
        data.num_skipped = num_skipped
        if num_skipped > 0:
            warnings.warn(f"Left out {num_skipped:,} rows without a user or an item", stacklevel=3)
        return data

    @classmethod
    def from_scipy(cls, matrix: Any, *, min_rating: float | None = None) -> "Interactions":
        """Take the positive entries of a users x items matrix that reach `min_rating`."""
        entries = sp.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        liked = read_likings(entries.data, np.ones(entries.nnz, bool), min_rating)
        return cls(np.stack([entries.row[liked], entries.col[liked]]), *entries.shape)

    @classmethod
    def from_hetero_data(
        cls,
        data: HeteroData,
        edge_type: EdgeType | None = None,
        *,
        edges: str | None = None,
        rating: str | None = None,
        min_rating: float | None = None,
    ) -> "Interactions":
        """Take a relation's `edge_index` and `time`; by default the one that is not `rev_*`.

        A part of a `RandomLinkSplit` has two sets of pairs, so `edges` must name one:
        `"edge_index"` for its messages, or `"edge_label_index"` for its pairs with a positive
        label. `rating` names an attribute of those edges.
        """
        relation = find_relation(data, edge_type)
        store, sizes = data[relation], one_relation(data, relation)

        def read(key: str, rating: str | None, min_rating: float | None) -> "Interactions":
            if missing := {key, rating or key} - set(store):
                raise ValueError(f"{relation} has no {missing.pop()!r}, only {list(store)}")
            pairs = store[key]
            counts = count_sides(pairs, sizes.get("num_users"), sizes.get("num_items"), key)
            kept = np.ones(pairs.size(1), bool)
            prefix = key.removesuffix("_index")  # "edge_label" holds "edge_label_index"'s labels.
            if key != "edge_index" and prefix in store:
                kept = read_likings(store[prefix], kept, None)
            kept = _liked(kept, rating and store[rating], min_rating)
            time = store.get("time" if key == "edge_index" else f"{prefix}_time")
            time = None if time is None else read_times(time, kept)
            return cls(plain(pairs).cpu()[:, kept], *counts, time=time)

        for labels in ("edge_label", "pos_edge_label") if edges is None else ():
            key = f"{labels}_index"
            if labels in store and key in store:
                messages, labelled = read("edge_index", None, None), read(key, None, None)
                if not torch.equal(messages.pairs, labelled.pairs):
                    raise ValueError(
                        f"{relation} has two sets of pairs. Pass edges={key!r} for the labelled "
                        "ones, as to test on, or edges='edge_index' for those that carry messages"
                    )
        return read(edges or "edge_index", rating, min_rating)

    @classmethod
    def _renumbered(
        cls, pairs: Iterable[np.ndarray], user_ids: Ids, item_ids: Ids, time: Any
    ) -> "Interactions":
        """Leave out the users and items that have no pair."""
        rows, kept_ids = [], []
        for row, ids in zip(pairs, (user_ids, item_ids), strict=True):
            used = np.bincount(row, minlength=len(ids)) > 0
            rows.append(row if used.all() else (used.cumsum() - 1)[row])
            kept_ids.append(ids if used.all() else ids.subset(used))
        return cls(
            torch.from_numpy(np.stack(rows)), user_ids=kept_ids[0], item_ids=kept_ids[1], time=time
        )

    @property
    def num_nodes(self) -> int:
        """Users plus items: a model's `num_nodes`."""
        return self.num_users + self.num_items

    def __len__(self) -> int:
        return self.pairs.size(1)

    def pairs_of(self, users: Tensor) -> Tensor:
        """Return `[2, E]` pairs of a place in `users` and an item of that user."""
        starts, ends = (
            torch.searchsorted(self.pairs[0], users, right=end) for end in (False, True)
        )
        counts = ends - starts
        place = torch.repeat_interleave(counts)
        entries = torch.arange(len(place)) + (ends - counts.cumsum(0))[place]
        return torch.stack([place, self.pairs[1][entries]])

    def to_data(self) -> Data:
        """Return the one graph that the models take, as `BipartiteAdjacency` does."""
        return BipartiteAdjacency(self.num_users, self.num_items)(Data(edge_index=self.pairs))

    def to_hetero_data(self, edge_type: EdgeType = ("user", "rates", "item")) -> HeteroData:
        """Return a relation and its `rev_*` twin."""
        user, relation, item = edge_type
        data = HeteroData()
        data[user].num_nodes, data[item].num_nodes = self.num_users, self.num_items
        data[edge_type].edge_index = self.pairs.clone()
        data[item, f"rev_{relation}", user].edge_index = self.pairs.flip(0)
        if self.time is not None:
            data[edge_type].time = torch.tensor(self.time)
        return data

    def to_scipy(self) -> sp.csr_array:
        """Return the users x items matrix of ones."""
        ones = np.ones(len(self), np.float32)
        return sp.csr_array((ones, tuple(self.pairs.numpy())), (self.num_users, self.num_items))

    def k_core(self, k: int, item_k: int | None = None) -> "Interactions":
        """Keep the largest part in which each user has `k` items and each item `item_k` users.

        `item_k` defaults to `k`. What remains is numbered anew and keeps its raw ids.
        """
        least = check_count(k, "k"), check_count(k if item_k is None else item_k, "item_k")
        edges, _ = bipartite_adjacency(self.pairs, self.num_users, self.num_items)
        offsets, columns, *_ = Pattern(edges, (self.num_nodes, self.num_nodes)).rows(0)
        stays = peel(
            offsets.numpy(), columns.numpy(), np.repeat(least, [self.num_users, self.num_items])
        )
        pairs = self.pairs.numpy()
        kept = stays[pairs[0]] & stays[pairs[1] + self.num_users]
        time = None if self.time is None else self.time[kept]
        return self._renumbered(pairs[:, kept], self.user_ids, self.item_ids, time)

    def split_randomly(
        self, held_out: float = 0.2, seed: int = 0
    ) -> tuple["Interactions", "Interactions"]:
        """Return `(train, test)`, with a random share of all pairs in `test`."""
        return self._split(splits.at_random(len(self), held_out, seed))

    def split_by_user(
        self, held_out: float = 0.2, seed: int = 0
    ) -> tuple["Interactions", "Interactions"]:
        """Hold out a random share of each user's pairs, or as many as a whole number says.

        Every user keeps at least one pair in `train`.
        """
        return self._split(splits.by_user(self.pairs[0].numpy(), held_out, seed))

    def split_by_time(self, held_out: float = 0.2) -> tuple["Interactions", "Interactions"]:
        """Hold out about the latest share of pairs. All of `train` comes before all of `test`."""
        if self.time is None:
            raise ValueError("These interactions have no times; pass 'time' when you read them")
        return self._split(splits.by_time(self.time, held_out))

    def _split(self, held_out: np.ndarray) -> tuple["Interactions", "Interactions"]:
        return self.select(~held_out), self.select(held_out)

    def select(self, mask: Tensor | np.ndarray) -> "Interactions":
        """Return the pairs that a boolean mask marks, with the same users, items and numbering."""
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                f"'mask' must be {len(self):,} booleans (got {mask.shape}, {mask.dtype})"
            )
        time = None if self.time is None else self.time[mask]
        return Interactions(self.pairs[:, mask], None, None, self.user_ids, self.item_ids, time)

    def __repr__(self) -> str:
        return (
            f"Interactions({self.num_users:,} users, {self.num_items:,} items, {len(self):,} pairs)"
        )


def _checked_ids(values: Iterable[Any] | None, count: int | None, role: str) -> Ids | None:
    if values is None:
        return None
    ids = values if isinstance(values, Ids) else Ids(values, role)
    if count not in (None, len(ids)):
        raise ValueError(f"There are {len(ids)} {role} ids for {count} {role}s")
    return ids


def _liked(
    kept: np.ndarray, rating: Any, min_rating: float | None, decimal: str | None = None
) -> np.ndarray:
    """Narrow a mask of rows to those whose rating, if they have ratings, shows a liking."""
    if rating is None:
        if min_rating is not None:
            raise ValueError("'min_rating' needs 'rating', which says where the ratings are")
        return kept
    liked = kept.copy()
    liked[kept] = read_likings(rating, kept, min_rating, decimal)
    if kept.any() and not liked.any():
        least = "" if min_rating is None else f" of at least {min_rating}"
        raise ValueError(f"No row has a positive rating{least}. Check 'rating' and 'min_rating'")
    return liked


def _check_no_group_titles(ids: Ids, without_item: np.ndarray) -> None:
    """In the Netflix Prize's layout, a row such as `1:` names the item of the rows under it."""
    for index in np.unique(without_item[without_item >= 0]).tolist():
        if str(ids[index]).endswith(":"):
            raise ValueError(
                f"The row {ids[index]!r} is a title for the rows under it. Give each row both ids"
            )


def as_interactions(data: Interactions | Tensor) -> Interactions:
    return data if isinstance(data, Interactions) else Interactions(data)
