"""The benchmarks' data: real where a folder is given, else generated at the same size."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_undirected

from pyg_spectral.recommend import Interactions, read_item_lists
from pyg_spectral.utils import knn_graph


def gowalla(data: Path | None) -> tuple[str, Tensor]:
    """Return a name and `[2, E]` user-item pairs."""
    if data is not None:
        return "Gowalla", read_item_lists(data / "gowalla" / "train.txt").pairs
    return "generated, Gowalla's size", generated_pairs(29_858, 40_981, 812_000)


def yelp_sized(data: Path | None) -> tuple[str, Tensor]:
    return "generated, Yelp2018's size", generated_pairs(31_668, 38_048, 1_243_000)


def generated_pairs(num_users: int, num_items: int, count: int) -> Tensor:
    """Draw pairs with log-normal degrees on both sides."""
    generator, sides = torch.Generator().manual_seed(0), []
    for size in (num_users, num_items):
        appeal = torch.empty(size).log_normal_(0, 1, generator=generator)
        sides.append(torch.multinomial(appeal, count, replacement=True, generator=generator))
    return Interactions(torch.stack(sides)).pairs


def mirrored(pairs: Tensor) -> tuple[Tensor, int]:
    """Return the undirected graph of user-item pairs, users first, and its node count."""
    edges = torch.stack([pairs[0], pairs[1] + pairs[0].max() + 1])
    return torch.cat([edges, edges.flip(0)], dim=1), int(edges.max()) + 1


def cora(data: Path | None) -> tuple[str, Tensor, Tensor]:
    """Return a name, features and edges."""
    if data is None:
        x = (torch.rand(2708, 1433) < 0.013).float()
        return "generated, Cora's size", x, to_undirected(torch.randint(2708, (2, 5278)))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(data / "planetoid/Cora/raw", Path(folder, "Cora/raw"))
        graph = Planetoid(folder, "Cora")[0]
    return "Cora", graph.x, graph.edge_index


def molecules(data: Path | None) -> tuple[str, list[tuple[Tensor, ...]]]:
    """Return a name and an epoch's batches of 64 graphs: features, edges and `batch`."""
    if data is None:
        name, graphs = "generated, NCI1's size", []
        for size in torch.randint(10, 50, (4110,)).tolist():
            chain = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
            rings = torch.randint(size, (2, 3))
            graphs.append(Data(torch.rand(size, 37), to_undirected(torch.cat([chain, rings], 1))))
    else:
        with tempfile.TemporaryDirectory() as folder:
            raw = data / "tu/NCI1/raw", Path(folder, "NCI1/raw")
            shutil.copytree(*raw, copy_function=shutil.copyfile)
            name, graphs = "NCI1", list(TUDataset(folder, "NCI1"))
    return name, [(b.x, b.edge_index, b.batch) for b in DataLoader(graphs, 64, shuffle=True)]


def power_law_graph(num_nodes: int, num_links: int) -> Tensor:
    """Draw an undirected graph with hubs, whose numbering says nothing of its structure."""
    generator = torch.Generator().manual_seed(0)
    ranks = torch.rand(2, num_links, generator=generator).square().mul(num_nodes).long()
    node_of_rank = torch.randperm(num_nodes, generator=generator)
    return to_undirected(node_of_rank[ranks], num_nodes=num_nodes)


def points() -> Tensor:
    return torch.rand(200_000, 3, generator=torch.Generator().manual_seed(0))


def pems_bay(data: Path | None) -> tuple[str, tuple[Tensor, Tensor]]:
    """Return a name and the sensors' directed graph: Gaussian road distances, from 0.1."""
    if data is None:
        return "generated, PEMS-BAY's size", knn_graph(points()[:325], 7)
    table = np.loadtxt(data / "spatial" / "distances_bay_2017.csv", delimiter=",")
    edges = np.unique(table[:, :2], return_inverse=True)[1].reshape(-1, 2).T
    weight = np.exp(-np.square(table[:, 2] / table[:, 2].std()))
    near = weight >= 0.1
    return "PEMS-BAY", (
        torch.tensor(edges[:, near]).contiguous(),
        torch.tensor(weight[near]).float(),
    )
