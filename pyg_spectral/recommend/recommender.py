"""Serving by raw ids."""

import functools
import os
import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyg_spectral.graph.checks import check_count
from pyg_spectral.ranks import Ranks
from pyg_spectral.recommend import storage
from pyg_spectral.recommend.ids import RawId
from pyg_spectral.recommend.interactions import Interactions, as_interactions
from pyg_spectral.recommend.scoring import one_row, restored_scorer, scorer_of

Ranked: TypeAlias = list[tuple[RawId, float]]


class Recommender:
    """A snapshot of a trained model that answers by raw id, with `(item, score)` lists.

    Lists have the best item first, and are shorter than `k` where fewer items qualify. `candidates`
    limits a list to some items. An unknown id raises `KeyError`.

    Args:
        model: The trained model; later training does not change the snapshot.
        train: The pairs that it spreads over. They count as seen.

    Example:
        >>> from pyg_spectral.nn import LightGCN
        >>> data = Interactions.from_ids(["ann", "bob", "ann"], ["tea", "tea", "jam"])
        >>> [item for item, _ in Recommender(LightGCN(4, 8, 2), data).recommend("bob")]
        ['jam']
    """

    def __init__(self, model: Any, train: Interactions | Tensor) -> None:
        self.train = as_interactions(train)
        self._scorer = scorer_of(model, self.train)

    def recommend(
        self,
        user: RawId,
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        exclude_seen: bool = True,
    ) -> Ranked:
        """Return a user's best items."""
        return self.recommend_many([user], k, candidates, exclude_seen)[0]

    def recommend_many(
        self,
        users: Iterable[RawId],
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        exclude_seen: bool = True,
        group: Any = None,
    ) -> list[Ranked]:
        """Return a list for each user; much faster than one call each.

        The ranks of a process `group` share out the users. All pass the same arguments, and all
        get all lists.
        """

        def rank(rows: Tensor, k: int, seen: Any, allowed: Any) -> tuple[Tensor, Tensor]:
            return Ranks(group).by_users(
                rows, seen, lambda own, s: self._scorer.for_users(rows[own], k, s, allowed)
            )

        rows = self.train.user_ids.indices(users)
        seen = self.train.pairs_of(rows)
        lists = self._lists(rank, rows, k, seen if exclude_seen else None, candidates)
        cold = (seen[0].bincount(minlength=len(rows)) == 0).tolist()
        if any(cold):  # Their embeddings are untrained.
            warnings.warn(
                f"{sum(cold):,} users have no training pair, so their lists are empty", stacklevel=2
            )
        return [[] if is_cold else ranked for ranked, is_cold in zip(lists, cold, strict=True)]

    def recommend_for_new_user(
        self, items: Iterable[RawId], k: int = 10, candidates: Iterable[RawId] | None = None
    ) -> Ranked:
        """Return the best other items for someone who has these, with no retraining."""
        history = self.train.item_ids.indices(items).unique()
        if len(history) == 0:
            raise ValueError("A new user needs at least one item")
        return self._from_items(self._scorer.for_history, history, k, candidates)

    def similar_items(
        self, item: RawId, k: int = 10, candidates: Iterable[RawId] | None = None
    ) -> Ranked:
        """Return the items that are most like this one."""
        index = self.train.item_ids.indices([item])
        return self._from_items(self._scorer.for_item, index, k, candidates)

    def _from_items(
        self, rank: Any, items: Tensor, k: int, candidates: Iterable[RawId] | None
    ) -> Ranked:
        informative = items[self._has_users[items]]
        if len(informative) == 0:
            warnings.warn("No training pair has these items, so the list is empty", stacklevel=3)
            return []
        return self._lists(rank, informative, k, one_row(items), candidates)[0]

    @functools.cached_property
    def _has_users(self) -> Tensor:
        return self.train.pairs[1].bincount(minlength=self.train.num_items) > 0

    def _lists(
        self,
        rank: Any,
        query: Tensor,
        k: int,
        seen: Tensor | None,
        candidates: Iterable[RawId] | None,
    ) -> list[Ranked]:
        ids = self.train.item_ids
        allowed = None if candidates is None else ids.indices(candidates)
        scores, items = rank(query, min(check_count(k, "k", least=1), len(ids) + 1), seen, allowed)
        return [
            [(ids[item], score) for item, score in zip(*row, strict=True) if item >= 0]
            for row in zip(items.tolist(), scores.tolist(), strict=True)
        ]

    def save(self, path: str | os.PathLike) -> None:
        """Write one file of tensors, numbers and text, whole or not at all."""
        train = self.train
        content = {
            "pairs": train.pairs.int(),
            "num_users": train.num_users,
            "num_items": train.num_items,
            "user_ids": list(train.user_ids) if train.user_ids.is_named else None,
            "item_ids": list(train.item_ids) if train.item_ids.is_named else None,
        }
        storage.save(path, "recommender", {"train": content, **self._scorer.state()})

    @classmethod
    def load(cls, path: str | os.PathLike, device: torch.device | str = "cpu") -> "Recommender":
        """Read a file that `save` wrote. No code in it can run."""
        content, recommender = storage.load(path, "recommender"), object.__new__(cls)
        recommender.train = Interactions(**content["train"])
        recommender._scorer = restored_scorer(content, recommender.train, device)
        return recommender
