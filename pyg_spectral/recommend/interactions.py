"""Who has which item."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from pyg_spectral.graph import host
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.formats import plain
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.kernels.cpu.building import peel
from pyg_spectral.recommend import splits
from pyg_spectral.recommend.columns import as_times, find_columns, wanted_columns
from pyg_spectral.recommend.ids import Ids, encode
from pyg_spectral.transforms.bipartite_adjacency import (
    BipartiteAdjacency,
    find_relation,
    one_relation,
)
from pyg_spectral.utils.bipartite import bipartite_adjacency, count_sides, pair_keys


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
        users, items = _given(user_ids, num_users, "user"), _given(item_ids, num_items, "item")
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
            times, (user, item) = as_times(time, pairs.size(1)), host.to_array(plain(pairs).long())
            given = user << 32 | item
            order = np.lexsort((times, given))
            self.time = times[order[np.searchsorted(given[order], keys)]]

    @classmethod
    def from_ids(cls, users: Any, items: Any, time: Any = None) -> "Interactions":
        """Number two columns of raw ids, in sorted order. Rows that lack an id are left out."""
        return cls.from_codes(encode(users), encode(items), time)

    @classmethod
    def from_codes(
        cls,
        users: tuple[Sequence, np.ndarray],
        items: tuple[Sequence, np.ndarray],
        time: Any = None,
    ) -> "Interactions":
        """Like `from_ids`, for columns given as distinct ids and each row's place there, or -1."""
        if len(users[1]) != len(items[1]):
            raise ValueError(f"There are {len(users[1])} users for {len(items[1])} items")
        for side, (ids, codes) in (("user", users), ("item", items)):
            if codes.max(initial=-1) >= len(ids):
                raise IndexError(f"There are {len(ids)} {side} ids, but code {codes.max()}")
        kept = (users[1] >= 0) & (items[1] >= 0)
        time = None if time is None else as_times(time, len(kept), kept)
        data = cls._renumbered([users[1][kept], items[1][kept]], users[0], items[0], time)
        data.num_skipped = len(kept) - int(kept.sum())
        if data.num_skipped > 0:
            warnings.warn(
                f"Left out {data.num_skipped:,} rows without a user or an item", stacklevel=3
            )
        return data

    @classmethod
    def from_frame(
        cls, frame: Any, user: str | int = 0, item: str | int = 1, time: str | int | None = None
    ) -> "Interactions":
        """Read a pandas, Polars or Arrow table. Columns go by position or by name, in any case."""
        names = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
        wanted = wanted_columns(user, item, time)
        return cls.from_ids(*(frame[names[i]] for i in find_columns(names, wanted)))

    @classmethod
    def from_scipy(cls, matrix: Any) -> "Interactions":
        """Take the non-zero entries of a users x items matrix."""
        return cls(np.stack(matrix.nonzero()), *matrix.shape)

    @classmethod
    def from_hetero_data(
        cls, data: HeteroData, edge_type: EdgeType | None = None
    ) -> "Interactions":
        """Take a relation's `edge_index` and `time`; by default the one that is not `rev_*`."""
        relation = find_relation(data, edge_type)
        pairs = one_relation(data, relation)
        counts = pairs.get("num_users"), pairs.get("num_items")
        return cls(pairs.edge_index, *counts, time=data[relation].get("time"))

    @classmethod
    def _renumbered(
        cls, pairs: Iterable[np.ndarray], user_ids: Sequence, item_ids: Sequence, time: Any
    ) -> "Interactions":
        """Leave out the users and items that have no pair."""
        rows, kept_ids = [], []
        for row, ids in zip(pairs, (user_ids, item_ids), strict=True):
            used = np.bincount(row, minlength=len(ids)) > 0
            rows.append(row if used.all() else (used.cumsum() - 1)[row])
            kept_ids.append(list(itertools.compress(ids, used.tolist())))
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


def _given(values: Iterable[Any] | None, count: int | None, side: str) -> Ids | None:
    if values is None:
        return None
    ids = values if isinstance(values, Ids) else Ids(values, side)
    if count not in (None, len(ids)):
        raise ValueError(f"There are {len(ids)} {side} ids for {count} {side}s")
    return ids


def as_interactions(data: Interactions | Tensor) -> Interactions:
    return data if isinstance(data, Interactions) else Interactions(data)
