"""The spectral transforms: positional encodings and precomputed hops."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch_geometric.transforms as pyg
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.io import read_tu_data
from torch_geometric.utils import to_undirected

from benchmarks import inputs
from benchmarks.harness import Race
from benchmarks.sweep.conditions import undirected
from pyg_spectral import transforms
from pyg_spectral.utils import grid_graph, knn_graph, laplacian, spmm


def graph(shape: str, nodes: int) -> Tensor:
    if shape == "cloud":
        return knn_graph(torch.rand(nodes, 3, generator=torch.Generator().manual_seed(0)), 8)[0]
    if shape == "grid":  # Not square: ARPACK can miss repeated eigenvalues.
        height = round((nodes / 1.3) ** 0.5)
        return grid_graph(height, nodes // height, diagonals=False)[0]
    return undirected(shape, nodes)


def molecules(data: Path | None) -> tuple[str, list[Data]]:
    """Return graphs of at least 9 nodes, since PyG's encoding with k = 8 fails on smaller ones."""
    if data is not None:
        whole, slices, _ = read_tu_data(str(data / "tu/NCI1/raw"), "NCI1")
        edges = whole.edge_index.split(slices["edge_index"].diff().tolist(), dim=1)
        name, sizes = "NCI1", slices["x"].diff().tolist()
    else:
        name, sizes = "generated molecules", torch.randint(10, 50, (4000,)).tolist()
        later = (torch.arange(1, size) for size in sizes)
        pairs = (torch.stack([i, (i - torch.randint_like(i, 1, 4)).relu()]) for i in later)
        edges = map(to_undirected, pairs)
    graphs = zip(edges, sizes, strict=True)
    return name, [Data(torch.rand(n, 37), e.contiguous()) for e, n in graphs if n > 8]


def _encoded(transform: Callable, graphs: list[Data], key: str) -> Callable[[], list[Tensor]]:
    return lambda: [torch.cat([transform(data)[key] for data in graphs])]


def _same_frequencies(graphs: list[Data]) -> Callable:
    """Compare eigenvectors by their Rayleigh quotients, since signs and eigenspaces' bases vary."""
    whole = Batch.from_data_list(graphs)
    edges, entries = laplacian(whole.edge_index, num_nodes=whole.num_nodes)

    def agree(*results: list[Tensor]) -> None:
        energies = (v * spmm(edges, v, entries) for (v,) in results)
        sums = (e.new_zeros(len(graphs), e.size(1)).index_add(0, whole.batch, e) for e in energies)
        torch.testing.assert_close(*sums, rtol=0, atol=1e-4)

    return agree


def _transforms(kind: str, graphs: list[Data], k: int) -> tuple[list[Callable], str]:
    """Return our transform and PyG's, and the attribute that they write."""
    missing = torch.rand(graphs[0].x.shape) < 0.5
    args, key = {
        "AddRandomWalkPE": ((16,), "random_walk_pe"),
        "AddLaplacianEigenvectorPE": ((k, "pe", True), "pe"),
        "SIGN": ((3,), "x3"),
        "FeaturePropagation": ((missing,), "x"),
    }[kind]
    return [getattr(package, kind)(*args) for package in (transforms, pyg)], key


def _race(
    kind: str, title: str, graphs: list[Data], target: float, k: int = 16, batch_size: int = 0
) -> Race:
    (ours, theirs), key = _transforms(kind, graphs, k)

    def in_batches() -> list[Tensor]:
        parts = (graphs[i : i + batch_size] for i in range(0, len(graphs), batch_size))
        return [torch.cat([ours(Batch.from_data_list(part))[key] for part in parts])]

    work = in_batches if batch_size else _encoded(ours, graphs, key)
    race = Race(
        f"{kind}, {title}", work, {"PyG": (_encoded(theirs, graphs, key), target)}, rounds=3
    )
    if kind == "AddLaplacianEigenvectorPE":
        race.agree = _same_frequencies(graphs)
    return race


def one_graph(kind: str, shape: str, nodes: int, target: float) -> Race:
    edges = graph(shape, nodes)
    nodes = int(edges.max()) + 1
    return _race(kind, f"{shape}, {nodes:,} nodes", [Data(torch.randn(nodes, 64), edges)], target)


def walks_on_cora(data: Path | None) -> Race:
    name, x, edges = inputs.cora(data)
    return _race("AddRandomWalkPE", name, [Data(x, edges)], 40)


def data_set(kind: str, data: Path | None, batch_size: int = 0) -> Race:
    name, graphs = molecules(data)
    title = f"{name}, " + (f"in batches of {batch_size}" if batch_size else "graph by graph")
    return _race(kind, title, graphs, 5 if batch_size else 1, 8, batch_size)


_SHORT = {"walks": "AddRandomWalkPE", "eigenvectors": "AddLaplacianEigenvectorPE", "sign": "SIGN"}
RACES = {
    "walks-cora": walks_on_cora,
    "walks-cloud": lambda _: one_graph("AddRandomWalkPE", "cloud", 5000, 40),
    "eigenvectors-cloud": lambda _: one_graph("AddLaplacianEigenvectorPE", "cloud", 50_000, 2),
    "eigenvectors-hubs": lambda _: one_graph("AddLaplacianEigenvectorPE", "power law", 50_000, 2),
    "eigenvectors-grid": lambda _: one_graph("AddLaplacianEigenvectorPE", "grid", 50_000, 2),
    "sign": lambda _: one_graph("SIGN", "power law", 50_000, 3),
    "sign-large": lambda _: one_graph("SIGN", "cloud", 500_000, 3),
    "feature-propagation": lambda _: one_graph("FeaturePropagation", "power law", 50_000, 3),
    **{f"{s}-molecules": lambda data, k=k: data_set(k, data) for s, k in _SHORT.items()},
    **{f"{s}-batches": lambda data, k=k: data_set(k, data, 256) for s, k in _SHORT.items()},
}
