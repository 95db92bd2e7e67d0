"""Serving by raw ids."""

import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._checks import check_count, check_index_vector
from pyg_spectral.recommend import storage
from pyg_spectral.recommend.data.ids import RawId, raw_id
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.fitted import check_same_ids, fitted_data, pairs_beyond
from pyg_spectral.recommend.requests import ItemChoice, Request, Unknown, indices
from pyg_spectral.recommend.scoring import Scorer, items_of, restored_scorer, scorer_of
from pyg_spectral.recommend.search import Lists, OneList, mask_of
from pyg_spectral.recommend.top_items import TopItems, setting, trained_items, untrained_users

ScoredItems: TypeAlias = list[tuple[RawId, float]]


class Recommender:
    """A snapshot of a trained model that answers by raw id, with `(item, score)` lists.

    Lists have the best item first, and are shorter than `k` where fewer items qualify. Users
    without a training pair get the most popular items, and items without one are in no list. Any
    number of threads may ask at once. The methods share these arguments:

    - `candidates` limits a list to some items, and `exclude` leaves some out. Each is a list of
      items for all users, or a dictionary from users to their lists.
    - `unknown` decides what happens to an id that is not in `train`. `"raise"` raises `KeyError`.
      `"skip"` gives it an empty list, and `"popular"` the most popular items. These two also ignore
      unknown items among candidates, exclusions and histories.

    Args:
        model: Any scorer that `evaluate` takes. Later training does not change the snapshot,
            except through a callable, which is called for each request.
        train: The pairs that the model propagates over, with the ids that it was fitted on. They
            count as already seen.
        scores_cold_items: As for `evaluate`.
        scores_cold_users: As for `evaluate`.

    Example:
        >>> from pyg_spectral.nn import LightGCN
        >>> data = Interactions.from_ids(["ann", "bob", "ann"], ["tea", "tea", "jam"])
        >>> [item for item, _ in Recommender(LightGCN(4, 8, 2), data).recommend("bob")]
        ['jam']
    """

    # Pickles of earlier releases lack these.
    _fitted: Interactions | None = None
    _is_trained: Tensor | None = None
    _untrained_users: Tensor | None = None
    scores_cold_users = False

    def __init__(
        self,
        model: Any,
        train: Interactions | Tensor,
        *,
        scores_cold_items: bool | None = None,
        scores_cold_users: bool | None = None,
    ) -> None:
        self.train, self._fitted = as_interactions(train), fitted_data(model)
        self.scores_cold_users = setting(model, "scores_cold_users", scores_cold_users)
        self._is_trained = trained_items(model, self.train, self._fitted, scores_cold_items)
        if not isinstance(model, Recommender):
            self._scorer: Scorer = scorer_of(model, self.train)
            self._untrained_users = untrained_users(model, self.train, self._fitted)
            return
        check_same_ids(model.train, self.train, ("user", "item"))
        self._scorer = model._scorer.on(self.train)
        if self._scorer is model._scorer:  # It does not read the pairs that it lacked.
            users = self.train.pairs[0].unique_consecutive()
            self._untrained_users = users[~model._top_items.is_warm(users)]
        if not scores_cold_items:  # Its pairs may be newer than its model.
            own = model._top_items.is_trained
            self._is_trained = own if scores_cold_items is None else own & self._is_trained

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_top_items", "fitted_on")}

    @functools.cached_property
    def _top_items(self) -> TopItems:
        rules = self._is_trained, self.scores_cold_users, self._untrained_users
        return TopItems(self._scorer, self.train, *rules)

    @functools.cached_property
    def fitted_on(self) -> Interactions:
        """The pairs of `train`, and any others that the model was fitted on."""
        train, more = self.train, pairs_beyond(self._fitted, self.train)
        if more.size(1) == 0:
            return train
        pairs = torch.cat([train.pairs, more], dim=1)
        return Interactions(pairs, user_ids=train.user_ids, item_ids=train.item_ids)

    def recommend(
        self,
        user: RawId,
        k: int = 10,
        candidates: ItemChoice = None,
        exclude_seen: bool = True,
        *,
        exclude: ItemChoice = None,
        unknown: Unknown = "raise",
    ) -> ScoredItems:
        """Return a user's best items."""
        request = Request(self.train, unknown)
        index, choice = request.user(user), self._choice(request, k, candidates, exclude, [user])
        if index < 0 and unknown == "skip":
            return []
        return self._by_raw_id(self._top_items.for_user(index, *choice, exclude_seen))

    def recommend_many(
        self,
        users: Iterable[RawId],
        k: int = 10,
        candidates: ItemChoice = None,
        exclude_seen: bool = True,
        group: Any = None,
        *,
        exclude: ItemChoice = None,
        unknown: Unknown = "raise",
    ) -> list[ScoredItems]:
        """Return `recommend`'s list for each user; for many users, faster than one call each.

        The ranks of a process `group` share out the users. All pass the same arguments, and all
        get all lists.
        """
        request, users = Request(self.train, unknown), self.train.user_ids.listed(users)
        rows, k = indices([*map(request.user, users)]), self._length(k)
        allowed = request.for_many(candidates, "candidates", users)
        unwanted, more = self._seen(rows, exclude_seen), request.for_many(exclude, "exclude", users)
        if more is not None and more.dim() == 2:
            unwanted = torch.cat([unwanted, more], dim=1)
        elif more is not None and allowed is not None:
            allowed = allowed[..., ~torch.isin(torch.atleast_2d(allowed)[-1], more)]
        elif more is not None:
            allowed = torch.from_numpy(np.flatnonzero(~mask_of(more, self.train.num_items)))
        scores, items = self._top_items.shared_among(group).for_users(rows, k, unwanted, allowed)
        lengths = (items >= 0).sum(1) * ((rows >= 0) | (unknown != "skip"))
        lists = zip(scores.numpy(), items.numpy(), lengths.tolist(), strict=True)
        return [self._by_raw_id((best[:n], row[:n])) for best, row, n in lists]

    def recommend_frame(
        self, users: Iterable[RawId] | None = None, k: int = 10, **options: Any
    ) -> Any:
        """Return `recommend_many`'s lists as a pandas frame of `user`, `rank`, `item` and `score`.

        Ranks start at 1, ids that are text stay text, and `users` defaults to all.
        """
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("Data frames need pandas: pip install pandas") from error
        users = self.train.user_ids.listed(self.train.user_ids if users is None else users)
        lists = self.recommend_many(users, k, **options)
        rows = [
            (user, rank, item, score)
            for user, ranked in zip(map(raw_id, users), lists, strict=True)
            for rank, (item, score) in enumerate(ranked, 1)
        ]
        frame = pd.DataFrame(rows, columns=["user", "rank", "item", "score"])
        return frame.astype({"rank": "int64", "score": "float64"})

    def recommend_for_new_user(
        self,
        items: Iterable[RawId],
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        *,
        exclude: Iterable[RawId] | None = None,
        unknown: Unknown = "raise",
    ) -> ScoredItems:
        """Return the best new items for a user who has `items`, without retraining."""
        request = Request(self.train, unknown)
        history, choice = request.items(items), self._choice(request, k, candidates, exclude)
        if not history and unknown == "skip":
            return []
        return self._by_raw_id(self._top_items.for_history(history, *choice))

    def similar_items(
        self,
        item: RawId,
        k: int = 10,
        candidates: Iterable[RawId] | None = None,
        *,
        exclude: Iterable[RawId] | None = None,
        unknown: Unknown = "raise",
    ) -> ScoredItems:
        """Return the items that are most like this one."""
        request = Request(self.train, unknown)
        index, choice = request.item(item), self._choice(request, k, candidates, exclude)
        best = None if index < 0 else self._top_items.for_item(index, *choice)
        if best is None and unknown == "popular":
            best = self._top_items.for_history([], *choice)
        if best is None and unknown == "raise":
            warnings.warn(f"No training pair has {item!r}, so the list is empty", stacklevel=2)
        return [] if best is None else self._by_raw_id(best)

    def explain(self, user: RawId, item: RawId) -> ScoredItems:
        """Return what each of a user's items adds to an item's score, the largest first.

        The parts sum to the score. This needs a `GraphFilterCF`.
        """
        request = Request(self.train, "raise")
        row = request.user(user)
        own = torch.from_numpy(items_of(self.train, row))
        parts = self._scorer.contributions(own, request.item(item)).cpu().numpy()
        if not self._top_items.is_warm(indices([row])):
            raise ValueError(f"User {user!r} has no trained item, and gets the most popular ones")
        order = np.argsort(-parts, kind="stable")
        return self._by_raw_id((parts[order], own.numpy()[order]))

    def user_embeddings(self) -> tuple[list[RawId], Tensor]:
        """Return the ids and a copy of the rows of the users that the model has learned about.

        Scores are inner products of a user's row and an item's.
        """
        users = torch.arange(self.train.num_users, device="cpu")
        users = users[self._top_items.is_warm(users)]
        return self.train.user_ids.at(users.tolist()), self._scorer.tables()[0][users]

    def item_embeddings(self) -> tuple[list[RawId], Tensor]:
        """Return the ids and a copy of the rows of the items that can be recommended."""
        items = self._top_items.is_trained.nonzero().squeeze(1)
        return self.train.item_ids.at(items.tolist()), self._scorer.tables()[1][items]

    def scores(self, users: Tensor) -> Tensor:
        """Return the model's `[users, items]` scores for some user indices, on its device.

        These are the raw scores: seen items have them, and so do users and items without a training
        pair.
        """
        return self._scorer.scores(self._rows(users))

    def top_k(self, users: Tensor, k: int = 10, exclude_seen: bool = True) -> Lists:
        """For some user indices, return `[users, k]` scores and item indices, on the CPU.

        Short lists are padded with score -inf and item -1.
        """
        rows, k = self._rows(users), check_count(k, "k", least=1)
        return self._top_items.for_users(rows, k, self._seen(rows, exclude_seen), None)

    def _rows(self, users: Tensor) -> Tensor:
        users = users.cpu() if isinstance(users, Tensor) else torch.tensor(users, device="cpu")
        return check_index_vector(users, self.train.num_users, "users", "users").contiguous()

    def _seen(self, rows: Tensor, exclude_seen: bool) -> Tensor:
        return self.train.pairs_of(rows if exclude_seen else rows[:0])

    def _length(self, k: int) -> int:
        """Return a list length that the items can fill."""
        return min(check_count(k, "k", least=1), max(self.train.num_items, 1))

    def _choice(
        self,
        request: Request,
        k: int,
        candidates: ItemChoice,
        exclude: ItemChoice,
        users: Sequence[RawId] = (),
    ) -> tuple[int, np.ndarray]:
        """Return one list's length, and a mask of the items that it may have."""
        unwanted = request.for_one(exclude, "exclude", users)
        wanted = request.for_one(candidates, "candidates", users)
        return self._length(k), self._top_items.allowed(unwanted, wanted)

    def _by_raw_id(self, best: OneList) -> ScoredItems:
        return [*zip(self.train.item_ids.at(best[1].tolist()), best[0].tolist(), strict=True)]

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
        model = {
            "is_trained": self._top_items.is_trained,
            "scores_cold_users": self.scores_cold_users,
            "untrained_users": self._untrained_users,
            "also_fitted_on": pairs_beyond(self._fitted, train).int(),
            **self._scorer.state(),
        }
        storage.save(path, "recommender", {"train": content, **model})

    @classmethod
    def load(cls, path: str | os.PathLike, device: torch.device | str = "cpu") -> "Recommender":
        """Read a file that `save` wrote. No code in it can run."""
        content, recommender = storage.load(path, "recommender"), object.__new__(cls)
        train = recommender.train = Interactions(**content["train"])
        recommender._scorer = restored_scorer(content, train, device)
        recommender._is_trained = content.get("is_trained")
        recommender.scores_cold_users = content.get("scores_cold_users", False)
        recommender._untrained_users = content.get("untrained_users")
        if (pairs := content.get("also_fitted_on")) is not None:
            recommender._fitted = Interactions(pairs, None, None, train.user_ids, train.item_ids)
        return recommender
