"""Layers and models under `torch.compile`, against themselves in eager mode."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import inputs
from benchmarks.harness import Race, forward_backward
from pyg_spectral import GraphOperator
from pyg_spectral.nn import NGCF, ChebConv, ChebNet, LightGCN, LightGCNConv, PolyConv
from pyg_spectral.utils import coarsen, grid_graph, knn_graph


def against_eager(title: str, model: nn.Module, first: Tensor, *others: object) -> Race:
    grad = torch.randn_like(model(first, *others))
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True)
    ours, eager = (forward_backward(m, first, grad, *others) for m in (compiled, model))
    return Race(f"compiled {title}", ours, {"eager": (eager, 1)}, rounds=25)


def lightgcn_conv(data: Path | None, prepared: bool = False) -> Race:
    name, pairs = inputs.gowalla(data)
    edges, num_nodes = inputs.mirrored(pairs)
    x, graph = (
        torch.randn(num_nodes, 64, requires_grad=True),
        GraphOperator(edges) if prepared else edges,
    )
    return against_eager(f"LightGCNConv, {name}{', prepared' * prepared}", LightGCNConv(), x, graph)


def embedding_model(data: Path | None, model: type, **options: float) -> Race:
    name, pairs = inputs.gowalla(data)
    edges, num_nodes = inputs.mirrored(pairs)
    scored = torch.randint(num_nodes, (2, 4096))
    return against_eager(
        f"{model.__name__}, {name}", model(num_nodes, 64, 3, **options), edges, scored
    )


def on_points(title: str, layer: nn.Module) -> Race:
    x, graph = torch.randn(200_000, 32, requires_grad=True), knn_graph(inputs.points(), 8)
    return against_eager(f"{title}, 200,000 nodes, 32 wide", layer, x, *graph)


def chebnet(data: Path | None) -> Race:
    model = ChebNet(coarsen(*grid_graph(28), levels=4), dropout=0)
    return against_eager("ChebNet, batch 100", model, torch.rand(100, 784, 1))


RACES = {
    "compiled-lightgcn-conv": lightgcn_conv,
    "compiled-prepared": lambda data: lightgcn_conv(data, prepared=True),
    "compiled-lightgcn": lambda data: embedding_model(data, LightGCN),
    "compiled-ngcf": lambda data: embedding_model(data, NGCF, dropout=0),
    "compiled-cheb": lambda data: on_points("ChebConv, K = 6", ChebConv(32, 32, 6)),
    "compiled-poly": lambda data: on_points("PolyConv, K = 11", PolyConv(11)),
    "compiled-chebnet": chebnet,
}
