"""Serving by raw ids."""

import functools
import os
import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from pyg_spectral._checks import check_count
from pyg_spectral.recommend import storage
from pyg_spectral.recommend.data.ids import RawId
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.fitted import fitted_data
from pyg_spectral.recommend.scoring import restored_scorer, scorer_of
from pyg_spectral.recommend.top_items import TopItems, trained_items

ScoredItems: TypeAlias = list[tuple[RawId, float]]


class Recommender:
    """A snapshot of a trained model that answers by raw id, with `(item, score)` lists.

    Lists have the best item first, and are shorter than `k` where fewer items qualify. `candidates`
    limits a list to some items. An unknown id raises `KeyError`. Users without a training pair get
    the most popular items, and items without one are in no list.

    Args:
        model: The trained model; later training does not change the snapshot.
        train: The pairs that it spreads over, with the ids that it was fitted on. They count as
            seen.

    Example:
        >>> from pyg_spectral.nn import LightGCN
        >>> data = Interactions.from_ids(["ann", "bob", "ann"], ["tea", "tea", "jam"])
        >>> [item for item, _ in Recommender(LightGCN(4, 8, 2), data).recommend("bob")]
        ['jam']
    """

    _is_trained: Tensor | None = None  # which items the model was fitted on, where that is known

    def __init__(self, model: Any, train: Interactions | Tensor) -> None:
        self.train = as_interactions(train)
        self._scorer = scorer_of(model, self.train)
        self._is_trained = trained_items(fitted_data(model))

    @functools.cached_property
    def _top_items(self) -> TopItems:
        return TopItems(self._scorer, self.train, self._is_trained)

    def recommend(
        self,
        user: RawId,
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        exclude_seen: bool = True,
    ) -> ScoredItems:
        """Return a user's best items."""
        return self.recommend_many([user], k, candidates, exclude_seen)[0]

    def recommend_many(
        self,
        users: Iterable[RawId],
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        exclude_seen: bool = True,
        group: Any = None,
    ) -> list[ScoredItems]:
        """Return a list for each user; much faster than one call each.

        The ranks of a process `group` share out the users. All pass the same arguments, and all
        get all lists.
        """
        rows = self.train.user_ids.indices(users)
        seen = self.train.pairs_of(rows) if exclude_seen else None
        k, allowed = self._request(k, candidates)
        return self._by_raw_id(*self._top_items.for_users(rows, k, seen, allowed, group))

    def recommend_for_new_user(
        self, items: Iterable[RawId], k: int = 10, candidates: Iterable[RawId] | None = None
    ) -> ScoredItems:
        """Return the best other items for someone who has these, with no retraining."""
        history = self.train.item_ids.indices(items).unique()
        k, allowed = self._request(k, candidates)
        return self._by_raw_id(*self._top_items.for_history(history, k, allowed))[0]

    def similar_items(
        self, item: RawId, k: int = 10, candidates: Iterable[RawId] | None = None
    ) -> ScoredItems:
        """Return the items that are most like this one."""
        index = self.train.item_ids.indices([item])
        if not self._top_items.is_trained[index]:
            warnings.warn(f"No training pair has {item!r}, so the list is empty", stacklevel=2)
            return []
        return self._by_raw_id(*self._top_items.for_item(index, *self._request(k, candidates)))[0]

    def _request(self, k: int, candidates: Iterable[RawId] | None) -> tuple[int, Tensor | None]:
        """Return a list length that the items can fill, and the candidates' indices."""
        ids = self.train.item_ids
        allowed = None if candidates is None else ids.indices(candidates)
        return min(check_count(k, "k", least=1), max(len(ids), 1)), allowed

    def _by_raw_id(self, scores: Tensor, items: Tensor) -> list[ScoredItems]:
        ids = self.train.item_ids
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
        model = {"is_trained": self._top_items.is_trained, **self._scorer.state()}
        storage.save(path, "recommender", {"train": content, **model})

    @classmethod
    def load(cls, path: str | os.PathLike, device: torch.device | str = "cpu") -> "Recommender":
        """Read a file that `save` wrote. No code in it can run."""
        content, recommender = storage.load(path, "recommender"), object.__new__(cls)
        recommender.train = Interactions(**content["train"])
        recommender._scorer = restored_scorer(content, recommender.train, device)
        recommender._is_trained = content.get("is_trained")
        return recommender
