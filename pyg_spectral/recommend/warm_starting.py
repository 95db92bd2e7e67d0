"""Growing a trained model for new users and items."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from pyg_spectral._checks import first_true
from pyg_spectral._compat import uncompiled
from pyg_spectral._modes import at_least_float32
from pyg_spectral.recommend.data.ids import Ids
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.data.matching import indices_in, is_among
from pyg_spectral.recommend.fitted import fitted_data

Model = TypeVar("Model", bound=torch.nn.Module)

_NOISE = 0.01  # of a typical entry; it parts new rows with the same neighbours, or with none


def warm_start(model: Model, data: Interactions | Tensor) -> Model:
    """Give a fitted model a row for each new user and item, so that `fit(model, data)` goes on.

    The old rows move to their ids' places in `data`. A new row starts as the mean of its trained
    neighbours' rows. The model has then seen those pairs, so hold test pairs out beforehand.

    Args:
        model: A module whose `embedding` has a row for each user, then each item. It is changed in
            place and returned: it gets a new `embedding.weight`, so an optimiser of your own must
            be made anew, and its `num_nodes`, `num_users`, `num_items` and `fitted_on` follow. Any
            other table of users or items is yours to extend.
        data: All pairs to train on, with every id that the model knows, as `append` gives them.

    Example:
        >>> from pyg_spectral.nn import LightGCN
        >>> from pyg_spectral.recommend import fit
        >>> model = LightGCN(4, 8, 2)
        >>> old = Interactions.from_ids(["ann", "bob"], ["tea", "jam"])
        >>> _ = fit(model, old, epochs=1, progress=False)
        >>> warm_start(model, old.append(Interactions.from_ids(["cy"], ["tea"]))).num_nodes
        5
    """
    data, (embedding, fitted) = as_interactions(data), _checked(model)
    users = _places(fitted.user_ids, data.user_ids, fitted, data)
    items = _places(fitted.item_ids, data.item_ids, fitted, data)
    pairs = torch.stack([users[fitted.pairs[0]], items[fitted.pairs[1]]])
    user_ids, item_ids = (
        own if own.is_named or len(own) != len(old) else old
        for own, old in ((data.user_ids, fitted.user_ids), (data.item_ids, fitted.item_ids))
    )
    places = torch.cat([users, items + data.num_users])
    to_nodes = pairs.new_tensor([[0], [data.num_users]])
    is_new, is_trained = ~_marked(places, data.num_nodes), _marked(pairs + to_nodes, data.num_nodes)
    edges = data.pairs + to_nodes
    edges = edges[:, is_new[edges].any(0) & is_trained[edges].any(0)]
    seen = Interactions(torch.cat([pairs, edges - to_nodes], dim=1), None, None, user_ids, item_ids)
    table = _grown(embedding.weight.detach(), places, is_new, edges)

    embedding.weight = torch.nn.Parameter(table, embedding.weight.requires_grad)
    embedding.num_embeddings = data.num_nodes
    for name in ("num_nodes", "num_users", "num_items"):
        if name in vars(uncompiled(model)):
            setattr(model, name, getattr(data, name))
    model.fitted_on = seen  # type: ignore[assignment]
    return model


def _checked(model: Any) -> tuple[torch.nn.Embedding, Interactions]:
    embedding, fitted = getattr(model, "embedding", None), fitted_data(model)
    if not isinstance(embedding, torch.nn.Embedding):
        raise TypeError(
            f"A {type(model).__name__} has no 'embedding' table of users and items to grow. For a "
            "GraphFilterCF, call its fit(data) again"
        )
    if fitted is None:
        raise ValueError(
            "The model has no 'fitted_on' to say whose its rows are. Fit it first, or after "
            "loading a state_dict set model.fitted_on to the Interactions that it was trained on"
        )
    if len(embedding.weight) != fitted.num_nodes:
        raise ValueError(
            f"'embedding' has {len(embedding.weight):,} rows, not one for each of the "
            f"{fitted.num_users:,} users and {fitted.num_items:,} items of 'fitted_on'"
        )
    return embedding, fitted


def _places(old: Ids, new: Ids, fitted: Interactions, data: Interactions) -> Tensor:
    """Return each old id's index among the new ones."""
    if old.is_named == new.is_named:
        places = indices_in(new, old)
    elif is_among(fitted.pairs, data.pairs).all():  # One of them holds bare pairs.
        places = torch.arange(len(old), device="cpu")
    else:
        raise ValueError(
            f"Only one of the model and 'data' has raw {old.role} ids, and their pairs differ, so "
            "they cannot be matched. Append the new pairs to the model's 'fitted_on'"
        )
    if (places >= len(new)).any():
        raise ValueError(
            f"'data' lacks the {old.role} {old[first_true(places >= len(new))]!r}, which the model "
            "knows. Pass old.append(new), not the new pairs alone"
        )
    return places


def _marked(nodes: Tensor, count: int) -> Tensor:
    return nodes.flatten().bincount(minlength=count) > 0


def _grown(weight: Tensor, places: Tensor, is_new: Tensor, edges: Tensor) -> Tensor:
    """Return a table with the old rows at some places. Each edge joins an old and a new node."""
    sources, targets = torch.where(is_new[edges[0]], edges.flip(0), edges)
    targets, count = (is_new.cumsum(0) - 1)[targets], int(is_new.sum())

    table = weight.new_empty(len(is_new), weight.size(1))
    table[places] = weight
    neighbours = at_least_float32(table[sources])
    sums = neighbours.new_zeros(count, weight.size(1))
    sums.index_add_(0, targets.to(weight.device), neighbours)
    means = sums / targets.bincount(minlength=count).clamp(min=1)[:, None].to(sums)
    # Its own generator, since a sharded model's ranks draw different amounts but share one seed.
    generator = torch.Generator("cpu").manual_seed(len(is_new))
    noise = torch.randn(means.shape, generator=generator, device="cpu").to(means)
    table[is_new] = (means + _NOISE * weight.abs().mean() * noise).to(table.dtype)
    return table
