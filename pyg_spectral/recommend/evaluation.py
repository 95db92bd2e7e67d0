"""Ranking metrics on held-out pairs."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import metrics

from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.limits import check_memory
from pyg_spectral.ranks import ALONE, Ranks
from pyg_spectral.recommend.ids import Ids
from pyg_spectral.recommend.interactions import Interactions, as_interactions
from pyg_spectral.recommend.scoring import scorer_of

METRICS = {
    "recall": metrics.LinkPredRecall,
    "ndcg": metrics.LinkPredNDCG,
    "precision": metrics.LinkPredPrecision,
    "hit_rate": metrics.LinkPredHitRatio,
    "map": metrics.LinkPredMAP,
    "mrr": metrics.LinkPredMRR,
}


def evaluate(
    model: Any,
    train: Interactions | Tensor,
    test: Interactions | Tensor,
    k: int | Sequence[int] = 20,
    batch_size: int = 2048,
    group: Any = None,
) -> dict[str, float]:
    """Rank all unseen items for each user with a test item, and average the metrics over them.

    Args:
        model: A trained model.
        train: The pairs that it spreads over; they are left out of the rankings.
        test: The held-out pairs. Raw ids are matched with `train`'s. An item that `train` does not
            know counts as missed. Users without a training pair are left out with a warning.
        k: One list length or several.
        batch_size: Users that are scored at once.
        group: A process group whose ranks share out the users; by default a sharded model's.

    Returns:
        `recall@k`, `ndcg@k`, `precision@k`, `hit_rate@k`, `map@k` and `mrr@k`, for each k.
    """
    train = as_interactions(train)
    ranks = getattr(model, "ranks", ALONE) if group is None else Ranks(group)
    held_out, scorer = HeldOut(train, as_interactions(test), k), scorer_of(model, train, ranks)
    fitted_on = getattr(model, "fitted_on", train)
    if (
        fitted_on is not train
        and (leaked := held_out.count_among(fitted_on) - held_out.count_among(train)) > 0
    ):
        raise ValueError(
            f"The model was fitted on {leaked:,} of the held-out pairs; fit it on 'train'"
        )
    return held_out.measure(scorer, ranks, batch_size)


class HeldOut:
    """Test pairs in the training data's numbering, ready to measure models on."""

    def __init__(self, train: Interactions, test: Interactions, k: int | Sequence[int]) -> None:
        self.cutoffs = [
            check_count(n, "k", least=1) for n in (k if isinstance(k, Iterable) else [k])
        ]
        if not self.cutoffs:
            raise ValueError("'k' is empty")
        users = _renumber(test.user_ids, train.user_ids)[test.pairs[0]]
        items = _renumber(test.item_ids, train.item_ids)[test.pairs[1]]
        known = torch.isin(users, train.pairs[0])
        if not known.any():
            raise ValueError("No held-out pair belongs to a user with a training pair")
        if not known.all():
            count = len(users[~known].unique())
            warnings.warn(f"Left out {count:,} users without a training pair", stacklevel=3)
        self.users, rows = users[known].unique(return_inverse=True)
        longest = max(self.cutoffs)
        check_memory(64 * len(self.users) * longest, f"Metrics at k = {longest:,}", rows.device)
        self.truth = torch.stack([rows, items[known]])
        self.seen = train.pairs_of(self.users)
        self._user_ids = train.user_ids
        self._check_reachable(train)
        self._nothing = max(int(items.max()) + 1, train.num_items)

    def count_among(self, data: Interactions) -> int:
        """Count the held-out pairs that data with the training data's items has too."""
        users = _renumber(data.user_ids, self._user_ids)[data.pairs[0]]
        keys = (users << 32 | data.pairs[1]).numpy()
        keys.sort()
        truth = (self.users[self.truth[0]] << 32 | self.truth[1]).numpy()
        return int((keys.take(keys.searchsorted(truth), mode="clip") == truth).sum())

    def _check_reachable(self, train: Interactions) -> None:
        repeated, num_items = self.count_among(train), train.num_items
        unknown = int((self.truth[1] >= num_items).sum())
        if repeated + unknown == self.truth.size(1):
            raise ValueError(
                f"No held-out pair can be recommended: {repeated:,} are training pairs too, and "
                f"{unknown:,} have an item that the training data does not know by that id"
            )
        if repeated > 0:
            warnings.warn(
                f"{repeated:,} held-out pairs are training pairs too, and count as missed",
                stacklevel=4,
            )

    def measure(
        self, scorer: Any, ranks: Ranks = ALONE, batch_size: int = 2048
    ) -> dict[str, float]:
        def rank_items(own: slice, seen: Tensor | None) -> tuple[Tensor, Tensor]:
            k = max(self.cutoffs)
            return scorer.for_users(self.users[own], k, seen, None, batch_size=batch_size)

        _, ranked = ranks.by_users(self.users, self.seen, rank_items)
        # PyG would count padding of -1 as the previous user's hit.
        ranked = ranked.cpu().masked_fill_(ranked.cpu() < 0, self._nothing)
        collection = metrics.LinkPredMetricCollection(
            {f"{name}@{k}": metric(k) for k in self.cutoffs for name, metric in METRICS.items()}
        )
        collection.update(ranked, self.truth)
        return {name: float(value) for name, value in collection.compute().items()}


def _renumber(own: Ids, reference: Ids) -> Tensor:
    """Return each id's index in `reference`; unknown ones get new indices after those."""
    if own is reference or not own.is_named:
        return torch.arange(len(own))
    found = torch.tensor([reference.find(value) for value in own], dtype=torch.long)
    return torch.where(found < 0, len(reference) + (found < 0).cumsum(0) - 1, found)
