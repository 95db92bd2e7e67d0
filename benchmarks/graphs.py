"""Building graphs: kNN, coarsening and the user-item matrix."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.nn.pool.consecutive import consecutive_cluster
from torch_geometric.nn.pool.pool import pool_edge
from torch_geometric.utils import to_undirected

from benchmarks import inputs
from benchmarks.harness import Race
from pyg_spectral.utils import bipartite_adjacency, coarsen, knn_graph


def knn(data: Path | None) -> Race:
    import torch_cluster

    pos = inputs.points()

    def agree(ours: Tensor, theirs: Tensor) -> None:
        # The rival measures in float32, which swaps a few near ties.
        mine, other = ((e[0] * len(pos) + e[1]) for e in (ours, to_undirected(theirs)))
        assert len(np.setxor1d(mine, other)) < 1e-5 * len(mine)

    # The rival stops at directed edges without weights.
    rival = lambda: torch_cluster.knn_graph(pos, 8, num_workers=torch.get_num_threads())  # noqa: E731
    title = "8-NN graph of 200,000 points"
    return Race(title, lambda: knn_graph(pos, 8)[0], {"torch-cluster": (rival, 2)}, agree)


def coarsen_on_pyg(edge_index: Tensor, weight: Tensor, num_nodes: int, levels: int) -> list[int]:
    import torch_cluster

    sizes = [num_nodes]
    for _ in range(levels):
        cluster = torch_cluster.graclus_cluster(*edge_index, weight, sizes[-1])
        cluster, representatives = consecutive_cluster(cluster)
        edge_index, weight = pool_edge(cluster, edge_index, weight)
        sizes.append(len(representatives))
    return sizes


def coarsening(data: Path | None) -> Race:
    pos = inputs.points()
    graph = knn_graph(pos, 8)

    def agree(ours: list[int], theirs: list[int]) -> None:
        # Both match at random, so only the sizes compare: ours shrinks at least as well.
        assert all(
            0.8 * other <= mine <= 1.02 * other for mine, other in zip(ours, theirs, strict=True)
        )

    rivals = {"torch-cluster with pool_edge": (lambda: coarsen_on_pyg(*graph, len(pos), 4), 3)}
    return Race(
        "4 levels of coarsening, that graph", lambda: coarsen(*graph, 4).sizes, rivals, agree
    )


def adjacency(data: Path | None, source=inputs.gowalla) -> Race:
    name, pairs = source(data)
    users, items = pairs.numpy()

    def rival() -> sp.csr_array:
        ratings = sp.csr_array((np.ones(len(users), np.float32), (users, items)))
        matrix = sp.bmat([[None, ratings], [ratings.T, None]], format="csr")
        degree = np.diff(matrix.indptr)
        scale = np.maximum(degree, 1).astype(np.float32) ** -0.5
        matrix.data *= scale.repeat(degree) * scale.take(matrix.indices)
        return matrix

    def agree(ours: tuple[Tensor, Tensor], theirs: sp.csr_array) -> None:
        matrix = sp.csr_array((ours[1].numpy(), tuple(ours[0].numpy())), shape=theirs.shape)
        assert abs(matrix - theirs).max() < 1e-6

    rivals = {"scipy.sparse.bmat": (rival, 2)}
    return Race(f"adjacency, {name}", lambda: bipartite_adjacency(pairs), rivals, agree, rounds=21)


RACES = {"knn": knn, "coarsen": coarsening, "adjacency": adjacency}
