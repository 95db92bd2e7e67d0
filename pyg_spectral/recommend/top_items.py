"""Which items go into a list. Evaluation and serving share these rules."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.ops.top_k import top_k
from pyg_spectral.recommend.data.interactions import Interactions
from pyg_spectral.recommend.scoring import Scorer, item_degrees, one_row
from pyg_spectral.recommend.sharding import share_users


class TopItems:
    """Lists the best items by a scorer, wherever the scorer has learned something.

    An item without a training pair has only its random start, so it is in no list. A user without
    a trained item gets the most popular items, scored by their share of the users.

    Args:
        scorer: What the model knows.
        train: The pairs that it spreads over.
        is_trained: Which items it was fitted on; by default those of `train`.
    """

    def __init__(self, scorer: Scorer, train: Interactions, is_trained: OptTensor = None) -> None:
        self.scorer = scorer
        self.is_trained = item_degrees(train) > 0 if is_trained is None else is_trained
        self._trained = None if self.is_trained.all() else self.is_trained.nonzero().squeeze(1)
        users, items = train.pairs
        self._active_users = users[self.is_trained[items]].unique_consecutive()
        self._popularity = item_degrees(train) / max(len(users.unique_consecutive()), 1)

    def for_users(
        self,
        users: Tensor,
        k: int,
        exclude: OptTensor,
        candidates: OptTensor,
        group: Any = None,
        batch_size: int = 2048,
    ) -> tuple[Tensor, Tensor]:
        """Return `[users, k]` scores and items on the CPU. `exclude` gives users by their place."""
        allowed = self._trained_among(candidates)
        exclude = users.new_empty(2, 0) if exclude is None else exclude
        found = (torch.searchsorted(self._active_users, users, right=end) for end in (False, True))
        is_warm = torch.ne(*found)
        warm = users[is_warm]

        def best_items(some: Tensor, seen: OptTensor) -> tuple[Tensor, Tensor]:
            return self.scorer.for_users(some, k, seen, allowed, batch_size)

        best = share_users(group, warm, pairs_of_rows(exclude, is_warm), best_items)
        scores, items = best[0].cpu(), best[1].cpu()
        if len(warm) == len(users):
            return scores, items
        popular = self.popular(
            len(users) - len(warm), k, pairs_of_rows(exclude, ~is_warm), candidates
        )
        order = (~is_warm).argsort(stable=True).argsort()
        return torch.cat([scores, popular[0]])[order], torch.cat([items, popular[1]])[order]

    def popular(
        self, num_users: int, k: int, exclude: OptTensor, candidates: OptTensor
    ) -> tuple[Tensor, Tensor]:
        anyone, allowed = self._popularity.new_ones(num_users, 1), self._trained_among(candidates)
        return top_k(anyone, self._popularity[:, None], k, exclude, allowed)

    def for_history(self, items: Tensor, k: int, candidates: OptTensor) -> tuple[Tensor, Tensor]:
        """Rank the other items for a new user who has these."""
        informative = items[self.is_trained[items]]
        if len(informative) == 0:
            return self.popular(1, k, None, candidates)
        return self.scorer.for_history(
            informative, k, one_row(items), self._trained_among(candidates)
        )

    def for_item(self, item: Tensor, k: int, candidates: OptTensor) -> tuple[Tensor, Tensor]:
        return self.scorer.for_item(item, k, one_row(item), self._trained_among(candidates))

    def _trained_among(self, candidates: OptTensor) -> OptTensor:
        return self._trained if candidates is None else candidates[self.is_trained[candidates]]


def trained_items(fitted: Interactions | None) -> OptTensor:
    return None if fitted is None else item_degrees(fitted) > 0


def pairs_of_rows(pairs: Tensor, is_kept: Tensor) -> Tensor:
    """Keep the pairs of some rows, and number those rows from 0."""
    if is_kept.all():
        return pairs
    rows, items = pairs[:, is_kept[pairs[0]]]
    return torch.stack([(is_kept.cumsum(0) - 1)[rows], items])
