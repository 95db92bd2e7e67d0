import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.utils import coalesce, to_undirected

from pyg_spectral.utils import coarsen, graclus, grid_graph, normalized_cut
from tests.reference import FORMATS, NO_EDGES, P3, as_format, assert_values, dense, messy_graph
from tests.strategies import graphs


def greedy(adjacency, order):
    """The paper's matching, on a symmetric matrix whose diagonal holds the inner weights."""
    degree, lowest = adjacency.sum(1), {}
    for i in order:
        if i not in lowest:
            free = [
                j for j in range(len(order)) if j != i and j not in lowest and adjacency[i, j] > 0
            ]
            j = max(
                free, key=lambda j: adjacency[i, j] * (1 / degree[i] + 1 / degree[j]), default=i
            )
            lowest[i] = lowest[j] = min(i, j)
    return torch.tensor([lowest[i] for i in range(len(order))]).unique(return_inverse=True)[1]


@given(graph=graphs(25), seed=st.integers(0, 9), undirected=st.booleans())
def test_every_level_follows_the_paper(graph, seed, undirected):
    edges, weight, num_nodes = graph
    if undirected:
        edges, weight = to_undirected(edges, weight, num_nodes)
    hierarchy, adjacency = (
        coarsen(edges, weight, 3, num_nodes, seed),
        dense(edges, weight, num_nodes),
    )
    assert_close(hierarchy.graph(0), (edges, weight))
    order = np.random.RandomState(seed).permutation(num_nodes).tolist()
    for level in range(3):
        cluster = greedy((adjacency + adjacency.t()) / 2, order)
        assert_close(hierarchy.cluster(level), cluster)
        member = torch.nn.functional.one_hot(cluster).double()
        adjacency = member.t() @ adjacency @ member
        coarse = hierarchy.graph(level + 1)
        assert_close(
            dense(*coarse, hierarchy.sizes[level + 1]), adjacency.clone().fill_diagonal_(0)
        )
        assert_close(coalesce(*coarse), coarse)
        order = (adjacency + adjacency.t()).sum(1).argsort(stable=True).tolist()


def test_only_neighbours_are_merged():
    graph = to_undirected(torch.tensor([[0, 1, 2], [3, 2, 3]]), torch.tensor([1.0, 5, 1]))
    assert graclus(*graph, order=torch.arange(4)).tolist() == [0, 1, 1, 0]


def test_scores_use_weighted_degrees():
    assert_values(normalized_cut(P3, torch.tensor([1.0, 1, 3, 3])), [1.25, 1.25, 1.75, 1.75])


@pytest.mark.parametrize(
    ("edges", "sizes"),
    [
        (P3[:, :2], [3, 2, 2, 2]),
        (NO_EDGES, [3] * 4),
        (NO_EDGES, [0] * 4),
        (P3[:1, :1].repeat(2, 1), [1] * 4),
    ],
)
def test_isolated_nodes_stay_as_singletons(edges, sizes):
    assert coarsen(edges, levels=3, num_nodes=sizes[0]).sizes == sizes


def test_repeatable_and_without_side_effects():
    edges, weight = grid_graph(10)
    state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, second, other = (coarsen(edges, weight, 3, seed=seed) for seed in (0, 0, 1))
    assert_close(first.state_dict(), second.state_dict())
    assert not torch.equal(first.cluster(0), other.cluster(0))
    assert_close((edges, weight, torch.get_rng_state()), (*grid_graph(10), state))
    assert (np.random.get_state()[1] == numpy_state).all()
    edges.zero_(), weight.zero_()
    assert_close(first.graph(0), grid_graph(10))


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    graph = messy_graph()
    hierarchy = coarsen(*as_format(name, *graph, 12), levels=2, num_nodes=12)
    assert_close(hierarchy.graph(2), coarsen(*graph, 2, 12).graph(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: coarsen(P3, torch.tensor([1.0, 1, -1, -1])), ValueError, "Edge 2"),
        (lambda: coarsen(P3, levels=10**9), ValueError, "levels"),
        (lambda: coarsen(P3, num_nodes=2), IndexError, "index 2"),
        (lambda: graclus(P3, order=torch.tensor([0, 1, 5])), ValueError, "once"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
