"""`ChebConv` against PyG's."""

import itertools
from functools import partial
from pathlib import Path

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.utils import to_undirected

from benchmarks import inputs
from benchmarks.harness import Race, Work, forward_backward
from pyg_spectral.nn import ChebConv
from pyg_spectral.utils import knn_graph


def twins(*sizes: int) -> tuple[nn.Module, nn.Module]:
    ours, theirs = ChebConv(*sizes), pyg.ChebConv(*sizes)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def fixed_graph(title: str, x: Tensor, graph: tuple, width: int, K: int, target: float) -> Race:
    grad = torch.randn(*x.shape[:-1], width)
    ours, theirs = (forward_backward(c, x, grad, *graph) for c in twins(x.size(-1), width, K))
    title = f"ChebConv {x.size(-1):,} to {width}, K = {K}, {title}"
    return Race(title, ours, {"PyG": (theirs, target)})


def large(data: Path | None) -> Race:
    x, graph = torch.randn(200_000, 32, requires_grad=True), knn_graph(inputs.points(), 8)
    race = fixed_graph("8-NN graph of 200,000 points", x, graph, 32, 6, target=12)
    race.memory_targets = {"PyG": 3}
    return race


def cora(data: Path | None) -> Race:
    name, x, edge_index = inputs.cora(data)
    return fixed_graph(name, x, (edge_index,), 16, 3, target=5)


def many_signals(data: Path | None) -> Race:
    x, graph = (
        torch.randn(16, 20_000, 16, requires_grad=True),
        knn_graph(inputs.points()[:20_000], 8),
    )
    return fixed_graph("16 signals on an 8-NN graph of 20,000 points", x, graph, 32, 10, target=10)


def traffic(data: Path | None) -> Race:
    name, graph = inputs.pems_bay(data)
    x = torch.randn(32, 12, 325, 32, requires_grad=True)
    return fixed_graph(f"[32, 12, 325, 32] on {name}", x, graph, 32, 3, target=10)


def tiny(data: Path | None, K: int) -> Race:
    x, edges = torch.randn(30, 16, requires_grad=True), to_undirected(torch.randint(30, (2, 60)))
    race = fixed_graph("30 nodes", x, (edges,), 16, K, target=1)
    race.rounds = 500
    return race


def changing(data: Path | None, degree: int) -> Race:
    x, grad = torch.randn(1600, 64, requires_grad=True), torch.randn(1600, 64)
    first_nodes = torch.arange(0, 1600, 50).repeat_interleave(26 * degree)  # 32 graphs of 50 nodes
    pairs = (torch.randint(50, (2, len(first_nodes))) + first_nodes for _ in range(300))
    batches = [to_undirected(edges) for edges in pairs]

    def on_new_batches(conv: nn.Module) -> Work:
        works = itertools.cycle([forward_backward(conv, x, grad, edges) for edges in batches])
        return lambda: next(works)()

    ours, theirs = map(on_new_batches, twins(64, 64, 3))
    title = f"ChebConv 64 to 64, K = 3, a new 1,600-node batch of degree {degree} each call"
    return Race(title, ours, {"PyG": (theirs, 2)}, rounds=250)


RACES = {
    "cheb-large": large,
    "cheb-cora": cora,
    "cheb-signals": many_signals,
    "cheb-traffic": traffic,
    "cheb-tiny-1": partial(tiny, K=1),
    "cheb-tiny-3": partial(tiny, K=3),
    "cheb-changing-4": partial(changing, degree=4),
    "cheb-changing-8": partial(changing, degree=8),
}
