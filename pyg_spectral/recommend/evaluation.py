"""Ranking metrics on held-out pairs."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import metrics

from pyg_spectral._checks import check_count
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.data.matching import is_among, pairs_in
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
            holds its indices. An item that `train` does not know counts as missed. A pair that
            `train` or `exclude` has too is not held out, so it is not scored.
        k: One list length or several.
        batch_size: Users that are scored at once.
        group: A process group whose ranks share out the users; by default a sharded model's.
        exclude: More pairs to leave out of the lists, such as the validation pairs. The model
            does not spread over them.

    Returns:
        `recall@k`, `ndcg@k`, `precision@k`, `hit_rate@k`, `map@k` and `mrr@k`, for each k;
        `num_cold_users`, how many of the users had no training pair; and `num_known_pairs`, how
        many test pairs were not scored.
    """
    train, fitted = as_interactions(train), fitted_data(model)
    group = process_group_of(model) if group is None else group
    top_items = TopItems(scorer_in(group, model, train), train, trained_items(fitted))
    held_out = HeldOut(train, test, k, exclude, fitted)
    result = held_out.measure(top_items, group, batch_size)
    counts = {
        "num_cold_users": held_out.num_cold_users,
        "num_known_pairs": held_out.num_known_pairs,
    }
    return result | counts


class HeldOut:
    """Test pairs in the training data's numbering, ready to measure models on.

    Attributes:
        pairs: All test pairs.
        users: Those with a test pair that is not known already, ascending.
        truth: Those pairs, each user given by its place in `users`.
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
        known = train.pairs
        if exclude is not None:
            excluded = pairs_in(_with_ids_for(exclude, train, fitted), exclude, "exclude", test)
            known = torch.cat([known, excluded], dim=1)
        self.pairs, new = pairs, pairs[:, ~is_among(pairs, known)]
        self.num_known_pairs = pairs.size(1) - new.size(1)
        if not (new[1] < train.num_items).any():
            also = "" if exclude is None else " or in 'exclude'"
            raise ValueError(
                f"No held-out pair can be recommended: {self.num_known_pairs:,} are training pairs "
                f"too{also}, and {new.size(1):,} "
                "have an item that the training data does not know by that id"
            )
        self.users, places = new[0].unique(return_inverse=True)
        self.truth = torch.stack([places, new[1]])
        users, items = known[:, torch.isin(known[0], self.users) & (known[1] < train.num_items)]
        self.seen = torch.stack([torch.searchsorted(self.users, users), items])
        self.num_cold_users = int((~torch.isin(self.users, train.pairs[0])).sum())
        self._no_item = max(int(pairs[1].max()) + 1, train.num_items)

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
