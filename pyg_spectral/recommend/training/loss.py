"""The LightGCN authors' loss."""

import torch
from torch import Tensor

from pyg_spectral._modes import working_dtype
from pyg_spectral.graph import Graph
from pyg_spectral.nn.models.base import EmbeddingModel, bpr_loss


def triple_loss(
    model: EmbeddingModel, graph: Graph, users: Tensor, items: Tensor, unseen: Tensor, l2: float
) -> Tensor:
    """Return the LightGCN authors' loss for `[B]` users, `[B]` items and `[B, M]` unseen items.

    All three are node ids. The penalty is `l2` times half the squared norm of each triple's initial
    embeddings, repeats counted, averaged over the B M triples.
    """
    targets = torch.cat([items[None], unseen.reshape(len(users), -1).t()])
    pairs = torch.stack([users.repeat(len(targets)), targets.flatten()])
    scores, initial, places = model.score_pairs(graph, pairs)
    scores, places = scores.view(targets.shape), places.view(2, *targets.shape)
    # `bincount` would need a device synchronisation to size its result.
    nodes, unseen_share = torch.cat([places[0, :1], places[1]]), 1 / (len(targets) - 1)
    shares = torch.full_like(nodes, unseen_share, dtype=working_dtype(initial))
    shares[:2].fill_(1)
    counts = shares.new_zeros(len(initial)).index_add(0, nodes.flatten(), shares.flatten())
    penalty = model.squared_norm(initial, (counts / len(users)).to(initial.dtype)) / 2
    return bpr_loss(scores[0], scores[1:].t()) + l2 * penalty
