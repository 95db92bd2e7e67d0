"""Degrading a graph, to see how much a model owes to it."""

import numpy as np
from scipy.sparse import csr_array, triu
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._checks import random_state
from pyg_spectral.graph import Graph, GraphOperator, host


def replace_random_edges(
    edge_index: Graph,
    edge_weight: OptTensor = None,
    p: float = 0.1,
    num_nodes: int | None = None,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Replace a share `p` of an undirected graph's edges by as many random ones of weight 1.

    A new edge is no self-loop and repeats no other. Self-loops stay, and duplicates are summed.

    Example:
        >>> from pyg_spectral.utils import grid_graph
        >>> int((replace_random_edges(*grid_graph(28), p=0.5)[1] == 1).sum())
        3198
    """
    if not 0 <= p <= 1:
        raise ValueError(f"'p' must be from 0 to 1 (got {p})")
    graph, random = GraphOperator(edge_index, edge_weight, num_nodes), random_state(seed)
    graph.check_undirected("Replacing edges")
    size, like = graph.num_nodes, graph.weights().detach()
    matrix = host.to_scipy(graph.pattern.edge_index, like, size)
    upper, loops = triu(matrix, 1, "coo"), matrix.diagonal().nonzero()[0]
    count = round(p * upper.nnz)
    kept = random.permutation(upper.nnz)[count:]
    low, high = upper.row[kept].astype(np.int64), upper.col[kept].astype(np.int64)

    # Pair (i, j) with i < j is number j (j - 1) / 2 + i. Draw among the numbers that are free.
    firsts = np.arange(size, dtype=np.int64).cumsum() - np.arange(size)
    taken = np.sort(firsts[high] + low)
    generator = np.random.default_rng(random.randint(2**31))  # It draws without listing them all.
    free = generator.choice(size * (size - 1) // 2 - len(taken), count, replace=False)
    new = free + np.searchsorted(taken - np.arange(len(taken)), free, side="right")
    new_high = np.searchsorted(firsts, new, side="right") - 1
    low, high = np.append(low, new - firsts[new_high]), np.append(high, new_high)
    weight = np.append(upper.data[kept], np.ones(count))
    places = np.concatenate([low, high, loops]), np.concatenate([high, low, loops])
    values = np.concatenate([weight, weight, matrix.diagonal()[loops]])
    return host.from_scipy(csr_array((values, places), shape=(size, size)), like)
