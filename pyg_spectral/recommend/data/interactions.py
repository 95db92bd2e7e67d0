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
from pyg_spectral.graph.formats import plain
from pyg_spectral.graph.pairs import count_sides, pair_keys
from pyg_spectral.recommend.data import cores, sources, splits
from pyg_spectral.recommend.data.cells import read_likings, read_times
from pyg_spectral.recommend.data.columns import Column, find_columns, wanted_columns
from pyg_spectral.recommend.data.ids import Ids
from pyg_spectral.transforms.bipartite_adjacency import (
    BipartiteAdjacency,
    find_relation,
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
        time: Their times as a NumPy array, or None. Dates are microseconds since 1970 in UTC.
        has_dates: Whether the times are dates or plain numbers; None if there are none, or if that
            is unknown.
        num_skipped: The rows of a file or frame that were left out for lack of an id.

    Example:
        >>> data = Interactions.from_ids(["ann", "bob", "ann"], ["tea", "tea", "jam"])
        >>> data.pairs.tolist(), data.item_ids
        ([[0, 0, 1], [0, 1, 1]], ['jam', 'tea'])
    """

    has_dates: bool | None = None

    def __init__(
        self,
        pairs: Tensor | np.ndarray,
        num_users: int | None = None,
        num_items: int | None = None,
        user_ids: Iterable[Any] | None = None,
        item_ids: Iterable[Any] | None = None,
        time: Any = None,
    ) -> None:
        if isinstance(pairs, np.ndarray | list):
            pairs = torch.tensor(pairs, device="cpu")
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
            self.has_dates = times.dtype.kind == "M"
            times = times.view(np.int64) if self.has_dates else times
            user, item = plain(pairs).long().cpu()
            row_keys, order = map(Tensor.numpy, (user * self.num_items + item).sort())
            starts = np.flatnonzero(np.diff(row_keys, prepend=-1))
            self.time = np.minimum.reduceat(times[order], starts)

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
        rows, ids, time, num_skipped = sources.read_columns(
            columns, min_rating, time_format, decimal, as_text
        )
        pairs, user_ids, item_ids = cores.without_unused(rows, *ids)
        data = cls(pairs, user_ids=user_ids, item_ids=item_ids, time=time)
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

        def read(key: str, rating: str | None, min_rating: float | None) -> "Interactions":
            pairs, counts, time = sources.read_relation(data, relation, key, rating, min_rating)
            return cls(pairs, *counts, time=time)

        for labels in ("edge_label", "pos_edge_label") if edges is None else ():
            key = f"{labels}_index"
            if labels in data[relation] and key in data[relation]:
                messages, labelled = read("edge_index", None, None), read(key, None, None)
                if not torch.equal(messages.pairs, labelled.pairs):
                    raise ValueError(
                        f"{relation} has two sets of pairs. Pass edges={key!r} for the labelled "
                        "ones, as to test on, or edges='edge_index' for those that carry messages"
                    )
        return read(edges or "edge_index", rating, min_rating)

    def _part(self, pairs: Tensor, user_ids: Ids, item_ids: Ids, time: Any) -> "Interactions":
        """Wrap some of these pairs, which need no further check or sort."""
        data = object.__new__(Interactions)
        data.has_dates = self.has_dates
        data.num_users, data.num_items = len(user_ids), len(item_ids)
        data.user_ids, data.item_ids = user_ids, item_ids
        data.pairs, data.time, data.num_skipped = pairs, time, 0
        return data

    @property
    def num_nodes(self) -> int:
        """Users plus items: a model's `num_nodes`."""
        return self.num_users + self.num_items

    def __len__(self) -> int:
        return self.pairs.size(1)

    def pairs_of(self, users: Tensor) -> Tensor:
        """Return these users' `[2, E]` pairs, with each user given by its position in `users`."""
        starts, ends = (
            torch.searchsorted(self.pairs[0], users, right=end) for end in (False, True)
        )
        counts = ends - starts
        place = torch.repeat_interleave(counts)
        entries = torch.arange(len(place), device="cpu") + (ends - counts.cumsum(0))[place]
        return torch.stack([place, self.pairs[1][entries]])

    def to_data(self) -> Data:
        """Return the one graph that the models take, as `BipartiteAdjacency` does."""
        return BipartiteAdjacency(self.num_users, self.num_items)(Data(edge_index=self.pairs))

    def to_hetero_data(self, edge_type: EdgeType = ("user", "rates", "item")) -> HeteroData:
        """Return a `HeteroData` with this relation and its reverse, `rev_*`."""
        user, relation, item = edge_type
        data = HeteroData()
        data[user].num_nodes, data[item].num_nodes = self.num_users, self.num_items
        data[edge_type].edge_index = self.pairs.clone()
        data[item, f"rev_{relation}", user].edge_index = self.pairs.flip(0)
        if self.time is not None:
            data[edge_type].time = torch.tensor(self.time, device="cpu")
        return data

    def to_scipy(self) -> sp.csr_array:
        """Return the users x items matrix of ones."""
        ones = np.ones(len(self), np.float32)
        return sp.csr_array((ones, tuple(self.pairs.numpy())), (self.num_users, self.num_items))

    def append(self, new: "Interactions | Tensor") -> "Interactions":
        """Return these pairs and the new ones. Every user and item keeps its index.

        `Interactions` are matched by raw id, and new ids are numbered after the old ones. A tensor
        holds indices. Both must have the same kind of times: dates, numbers or none. A repeated
        pair keeps its earliest time.
        """
        from pyg_spectral.recommend.data.appending import appended  # which imports this module

        return appended(self, new)

    def k_core(self, k: int, item_k: int | None = None) -> "Interactions":
        """Keep the largest part in which each user has `k` items and each item `item_k` users.

        `item_k` defaults to `k`. What remains is numbered anew and keeps its raw ids.
        """
        least = check_count(k, "k"), check_count(k if item_k is None else item_k, "item_k")
        core = self.select(cores.in_core(self.pairs.numpy(), self.num_users, self.num_items, least))
        renumbered = cores.without_unused(core.pairs.numpy(), self.user_ids, self.item_ids)
        return self._part(*renumbered, core.time)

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
        return self._split(splits.by_time(self._required_time(), held_out))

    def split_latest(
        self, held_out: float = 0.2, seed: int = 0
    ) -> tuple["Interactions", "Interactions"]:
        """Hold out the latest share of each user's pairs, or as many as a whole number says.

        Every user keeps at least one pair in `train`, and none there is later than one of that
        user's in `test`. `seed` orders pairs of the same time, and rounds a share up or down.

        Example:
            >>> data = Interactions.from_ids(["ann"] * 3, ["tea", "jam", "oil"], time=[1, 3, 2])
            >>> data.split_latest(1)[1].time
            array([3])
        """
        users = self.pairs[0].numpy()
        return self._split(splits.latest(users, self._required_time(), held_out, seed))

    def _required_time(self) -> np.ndarray:
        if self.time is None:
            raise ValueError("These interactions have no times; pass 'time' when you read them")
        return self.time

    def _split(self, held_out: np.ndarray) -> tuple["Interactions", "Interactions"]:
        return self.select(~held_out), self.select(held_out)

    def select(self, mask: Tensor | np.ndarray) -> "Interactions":
        """Return the pairs that a boolean mask marks, with the same users, items and numbering."""
        mask = np.asarray(mask.cpu() if isinstance(mask, Tensor) else mask)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ValueError(
                f"'mask' must be {len(self):,} booleans (got {mask.shape}, {mask.dtype})"
            )
        pairs = torch.from_numpy(self.pairs.numpy().compress(mask, axis=1))
        time = None if self.time is None else self.time[mask]
        return self._part(pairs, self.user_ids, self.item_ids, time)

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


def as_interactions(data: Interactions | Tensor) -> Interactions:
    return data if isinstance(data, Interactions) else Interactions(data)
