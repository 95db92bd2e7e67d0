"""What `fit`, `evaluate` and `Recommender` pass to a model that embeds users and items."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import LightGCN
from torch_geometric.utils import to_torch_csr_tensor

from pyg_spectral._compat import uncompiled
from pyg_spectral.builders.bipartite import bipartite_adjacency
from pyg_spectral.graph import GraphOperator
from pyg_spectral.nn import SoftmaxLightGCN
from pyg_spectral.nn.models.base import EmbeddingModel, evaluating
from pyg_spectral.recommend.data.interactions import Interactions
from pyg_spectral.recommend.fitted import check_same_ids, fitted_data


def is_ours(model: Any) -> bool:
    return isinstance(uncompiled(model), EmbeddingModel)


def graph_for(model: Any, train: Interactions) -> Any:
    """Return the training graph on a model's device, with edges both ways and users first.

    Our own models get a `GraphOperator`, and other modules an `edge_index`, which any layer takes.
    """
    if (fitted := fitted_data(model)) is not None:
        check_same_ids(fitted, train, ("user", "item"))
    model, size = uncompiled(model), (train.num_users, train.num_items)
    if isinstance(model, SoftmaxLightGCN) and (model.num_users, model.num_items) != size:
        raise ValueError(
            f"The model has {model.num_users:,} users and {model.num_items:,} items, but the "
            f"training data has {size[0]:,} and {size[1]:,}. Its arguments are num_users, then "
            "num_items"
        )
    if has_pygs_interface := isinstance(model, EmbeddingModel | LightGCN):
        _check_nodes(model.num_nodes, train)
    pairs = train.pairs.to(device_of(model))
    edges, weight = bipartite_adjacency(pairs, *size)
    needs_weight = has_pygs_interface and not all(
        getattr(conv, "normalize", True) for conv in model.convs
    )
    if is_ours(model):
        return GraphOperator(edges, weight if needs_weight else None, train.num_nodes)
    return to_torch_csr_tensor(edges, weight, train.num_nodes) if needs_weight else edges


def final_embeddings(model: Any, train: Interactions, graph: Any = None) -> Tensor:
    """Return a model's row for each user, then each item. Pass `graph_for`'s result if at hand."""
    graph = graph_for(model, train) if graph is None else graph
    with evaluating(model):
        table = model.get_embedding(graph)
    if not (isinstance(table, Tensor) and table.dim() == 2):
        found = f"shape {list(table.shape)}" if isinstance(table, Tensor) else type(table).__name__
        raise TypeError(
            f"'get_embedding' must return one [users + items, width] tensor (got {found})"
        )
    _check_nodes(len(table), train)
    return table.detach().clone()  # It may be the weights themselves, which training changes.


def device_of(model: torch.nn.Module) -> torch.device:
    tensors = *model.parameters(), *model.buffers()
    return tensors[0].device if tensors else torch.device("cpu")


def _check_nodes(count: int, train: Interactions) -> None:
    if count != train.num_nodes:
        raise ValueError(
            f"The model has {count:,} nodes, but the training data has "
            f"{train.num_users:,} users and {train.num_items:,} items. Pairs number both from 0, "
            "and the model needs train.num_nodes"
        )
