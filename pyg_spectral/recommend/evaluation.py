"""Ranking metrics on held-out pairs."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import metrics

from pyg_spectral._checks import check_count
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.data.matching import count_among, pairs_in
from pyg_spectral.recommend.fitted import check_no_leak, fitted_data
from pyg_spectral.recommend.sharding import process_group_of, scorer_in
from pyg_spectral.recommend.top_items import TopItems, trained_items

METRICS = {
    "recall": metrics.LinkPredRecall,
    "ndcg": metrics.LinkPredNDCG,
    "precision": metrics.LinkPredPrecision,
    "hit_rate": metrics.LinkPredHitRatio,
    "map": metrics.LinkPredMAP,
    "mrr": metrics.LinkPredMRR,
}
_LONGEST_LIST = 1 << 24


def evaluate(
    model: Any,
    train: Interactions | Tensor,
    test: Interactions | Tensor,
    k: int | Sequence[int] = 20,
    batch_size: int = 2048,
    group: Any = None,
    *,
    exclude: Interactions | Tensor | None = None,
) -> dict[str, float]:
    """Rank all unseen items for each user with a test item, and average the metrics over them.

    The lists are `Recommender`'s: users without a training pair get the most popular items, and
    items without one are in no list.

    Args:
        model: A trained model. One that was fitted on other ids, or on test pairs, is refused.
        train: The pairs that it spreads over; they are left out of the lists.
        test: The held-out pairs. `Interactions` are matched with `train` by raw id; a tensor
            holds its indices. An item that `train` does not know counts as missed.
        k: One list length or several.
        batch_size: Users that are scored at once.
        group: A process group whose ranks share out the users; by default a sharded model's.
        exclude: More pairs to leave out of the lists, such as the validation pairs. The model
            does not spread over them.

    Returns:
        `recall@k`, `ndcg@k`, `precision@k`, `hit_rate@k`, `map@k` and `mrr@k`, for each k; and
        `num_cold_users`, how many of the users had no training pair.
    """
    train, fitted = as_interactions(train), fitted_data(model)
    group = process_group_of(model) if group is None else group
    top_items = TopItems(scorer_in(group, model, train), train, trained_items(fitted))
    held_out = HeldOut(train, test, k, exclude, fitted)
    result = held_out.measure(top_items, group, batch_size)
    return {**result, "num_cold_users": held_out.num_cold_users}


class HeldOut:
    """Test pairs in the training data's numbering, ready to measure models on.

    Attributes:
        users: Those with a test pair, ascending.
        truth: The test pairs, each user given by its place in `users`.
        seen: Likewise, the pairs to leave out of the lists.
    """

    def __init__(
        self,
        train: Interactions,
        test: Interactions | Tensor,
        k: int | Sequence[int],
        exclude: Interactions | Tensor | None = None,
        fitted: Interactions | None = None,
        name: str = "test",
    ) -> None:
        cutoffs = k if isinstance(k, Iterable) else [k]
        self.cutoffs = [check_count(n, "k", 1, _LONGEST_LIST) for n in cutoffs]
        if not self.cutoffs:
            raise ValueError("'k' is empty")
        pairs = pairs_in(_with_ids_for(test, train, fitted), test, name)
        if pairs.size(1) == 0:
            raise ValueError(f"'{name}' has no pairs")
        if pairs[0].min() >= train.num_users:
            raise ValueError(
                f"No user of '{name}' is among the training data's users, {train.user_ids}"
            )
        if fitted is not None:
            check_no_leak(fitted, train, pairs, name)
        self.users, places = pairs[0].unique(return_inverse=True)
        self.truth, self.seen = torch.stack([places, pairs[1]]), train.pairs_of(self.users)
        self.is_cold = self.seen[0].bincount(minlength=len(self.users)) == 0
        self.num_cold_users = int(self.is_cold.sum())
        if exclude is not None:
            users, items = pairs_in(_with_ids_for(exclude, train, fitted), exclude, "exclude")
            known = torch.stack([torch.searchsorted(self.users, users), items])
            known = known[:, torch.isin(users, self.users) & (items < train.num_items)]
            self.seen = torch.cat([self.seen, known], dim=1)
        self._check_reachable(train.num_items, "" if exclude is None else " or in 'exclude'")
        self._no_item = max(int(pairs[1].max()) + 1, train.num_items)

    def _check_reachable(self, num_items: int, or_excluded: str) -> None:
        repeated = count_among(self.truth, self.seen)
        unknown = int((self.truth[1] >= num_items).sum())
        if repeated + unknown == self.truth.size(1):
            raise ValueError(
                f"No held-out pair can be recommended: {repeated:,} are training pairs too"
                f"{or_excluded}, and {unknown:,} have an item that the training data does not "
                "know by that id"
            )
        if repeated > 0:
            warnings.warn(
                f"{repeated:,} held-out pairs are training pairs too{or_excluded}, and count as "
                "missed",
                stacklevel=4,
            )

    def measure(
        self, top_items: TopItems, group: Any = None, batch_size: int = 2048
    ) -> dict[str, float]:
        _, lists = top_items.for_users(
            self.users, max(self.cutoffs), self.seen, None, group, batch_size
        )
        # PyG would count padding of -1 as the previous user's hit.
        lists.masked_fill_(lists < 0, self._no_item)
        collection = metrics.LinkPredMetricCollection(
            {f"{name}@{k}": metric(k) for k in self.cutoffs for name, metric in METRICS.items()}
        )
        collection.update(lists, self.truth)
        return {name: float(value) for name, value in collection.compute().items()}


def _with_ids_for(
    data: Interactions | Tensor, train: Interactions, fitted: Interactions | None
) -> Interactions:
    """Return the data whose ids name `train`'s indices: the model's, if `train` is bare pairs."""
    if fitted is None or train.item_ids.is_named or not isinstance(data, Interactions):
        return train
    return fitted if data.item_ids.is_named and fitted.item_ids.is_named else train
