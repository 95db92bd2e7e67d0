"""Ranking on plain embeddings."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.graph.pairs import count_sides
from pyg_spectral.ops import top_k as best
from pyg_spectral.recommend.sharding import share_users


def top_k(
    user_embedding: Tensor,
    item_embedding: Tensor,
    k: int,
    exclude: OptTensor = None,
    candidates: OptTensor = None,
    batch_size: int = 2048,
    group: Any = None,
) -> tuple[Tensor, Tensor]:
    """Return each user's k best `(scores, items)` by inner product, the best first.

    The result is exact, and ties go to the lower item. A user with fewer than k items to choose
    from has a row padded with item -1 and score -inf.

    Args:
        user_embedding: `[users, D]`.
        item_embedding: `[items, D]`.
        k: Items for each user.
        exclude: `[2, E]` pairs of user and item to leave out, such as the training pairs.
        candidates: The items to choose from; by default all.
        batch_size: Users that are scored at once.
        group: A process group whose ranks share out the users. All pass the same arguments, and
            all get the whole result.

    Example:
        >>> users, items = torch.tensor([[1.0]]), torch.tensor([[5.0], [3.0], [1.0]])
        >>> top_k(users, items, k=3, exclude=torch.tensor([[0], [0]]))
        (tensor([[3., 1., -inf]]), tensor([[ 1,  2, -1]]))
    """
    if group is None:
        return best.top_k(user_embedding, item_embedding, k, exclude, candidates, batch_size)
    # Every process checks all of the input, so that all of them raise the same error.
    users, items = best.checked_embeddings(user_embedding, item_embedding)
    if exclude is not None:
        count_sides(exclude, len(users), len(items), name="exclude")
    return share_users(
        group,
        torch.arange(len(users), device="cpu"),
        exclude,
        lambda some, seen: best.top_k(users[some], items, k, seen, candidates, batch_size),
    )
