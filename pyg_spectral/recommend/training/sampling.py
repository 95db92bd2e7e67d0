"""Training triples."""

import torch
from torch import Tensor

from pyg_spectral._checks import check_count
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions

_MOST_NEGATIVES_EACH = 1 << 20
_MOST_NEGATIVES = 1 << 30  # in one draw


class TripleSampler:
    """Draws a user, one of its items, and items that it does not have.

    Each unseen item is equally likely, and is found in one step however many the user has. Users
    with no item or with every item are skipped.

    Args:
        train: The pairs.
        by: `"user"` draws users evenly, as the LightGCN authors do. `"pair"` draws pairs evenly, as
            PyG's example does.
        num_negatives: Unseen items for each triple.
        seed: Seeds `generator`, the sampler's only source of randomness.
        device: Where to draw.

    Example:
        >>> TripleSampler(Interactions(torch.tensor([[0], [1]]))).sample(2)
        (tensor([0, 0]), tensor([1, 1]), tensor([[0],
                [0]]))
    """

    def __init__(
        self,
        train: Interactions | Tensor,
        by: str = "user",
        num_negatives: int = 1,
        seed: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        if by not in ("user", "pair"):
            raise ValueError(f"Sampling is by 'user' or by 'pair' (got {by!r})")
        train = as_interactions(train)
        self.num_negatives = check_count(num_negatives, "num_negatives", 1, _MOST_NEGATIVES_EACH)
        self.generator = torch.Generator(device).manual_seed(seed)
        self._num_items = train.num_items
        users, self._items = train.pairs.to(device)
        self._counts = users.bincount(minlength=train.num_users)
        self._starts = self._counts.cumsum(0) - self._counts
        usable = (self._counts > 0) & (self._counts < train.num_items)
        self._pool = usable.nonzero().squeeze(1) if by == "user" else users[usable[users]]
        if len(self._pool) == 0:
            raise ValueError(
                "No user has both an item and an unseen item, so nothing can be learned"
            )
        # How many unseen items lie below each seen one; the user's offset makes the list ascend.
        seen_below = torch.arange(len(users), device=device) - self._starts[users]
        self._unseen_below = users * train.num_items + self._items - seen_below

    def sample(self, count: int, ordered: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """Return `[count]` users, `[count]` items and `[count, num_negatives]` unseen items.

        `ordered` sorts the triples by user, which is faster to draw and to use as one batch.
        """
        shape = (2 + self.num_negatives, check_count(count, "count"))
        check_count(count * self.num_negatives, "count times num_negatives", most=_MOST_NEGATIVES)
        draws = torch.randint(1 << 62, shape, generator=self.generator, device=self._pool.device)
        users = self._pool.index_select(0, draws[0] % len(self._pool))
        users = users.sort().values if ordered else users
        counts, starts = self._counts.index_select(0, users), self._starts.index_select(0, users)
        unseen = draws[2:] % (self._num_items - counts)
        # The n-th unseen item is n plus the number of seen items below it.
        passed = torch.searchsorted(
            self._unseen_below, users * self._num_items + unseen, right=True
        )
        return (
            users,
            self._items.index_select(0, starts + draws[1] % counts),
            (unseen + passed - starts).t(),
        )
