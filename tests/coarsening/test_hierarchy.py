import copy
import io

import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from pyg_spectral import Hierarchy
from pyg_spectral.nn import CoarsenedPool, LightGCNConv
from pyg_spectral.utils import coarsen, grid_graph
from tests.reference import NO_EDGES, P3
from tests.strategies import graphs


def round_trip(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@given(graphs(25))
def test_tree_order_makes_pooling_one_dimensional(graph):
    hierarchy = coarsen(*graph[:2], 3, graph[2])
    for level in range(3):
        order, above, size = (
            hierarchy.tree_order(level),
            hierarchy.tree_order(level + 1),
            hierarchy.sizes[level],
        )
        assert sorted(order.tolist()) == list(range(hierarchy.sizes[-1] << (3 - level)))
        x = torch.randn(size, 1)
        padded = torch.cat([x, torch.full((len(order) - size, 1), -torch.inf)])[order]
        real = above < hierarchy.sizes[level + 1]
        assert_close(
            padded.view(-1, 2, 1).amax(1)[real], CoarsenedPool()(x, hierarchy, level)[above[real]]
        )


def test_a_checkpoint_carries_its_hierarchy():
    saved = torch.nn.ModuleDict({"h": coarsen(*grid_graph(9), 3, seed=1)})
    model = torch.nn.ModuleDict({"h": coarsen(*grid_graph(9), 2, seed=2)})
    model.load_state_dict(round_trip(saved.state_dict()))
    assert model["h"].sizes == saved["h"].sizes
    assert_close(model.state_dict(), saved.state_dict())
    assert model.double()["h"].graph(1)[1].dtype == torch.float64


def test_a_broken_checkpoint_changes_nothing():
    hierarchy = coarsen(P3)
    state = copy.deepcopy(hierarchy.state_dict())
    with pytest.raises(IndexError, match="index 9"):
        hierarchy.load_state_dict({**state, "cluster_0": torch.tensor([0, 9, 1])})
    with pytest.raises(RuntimeError, match="cluster_0"):
        hierarchy.load_state_dict({k: v for k, v in state.items() if k != "cluster_0"})
    assert_close(hierarchy.state_dict(), state)


@pytest.mark.parametrize("duplicate", [round_trip, copy.deepcopy])
def test_whole_object(duplicate):
    hierarchy = coarsen(*grid_graph(6), 2)
    assert_close(duplicate(hierarchy).state_dict(), hierarchy.state_dict())
    assert duplicate(hierarchy).sizes == hierarchy.sizes


@pytest.mark.parametrize(
    ("cluster", "sizes", "message"),
    [([0, 0, 0], [3, 2], "no child"), ([0, 1], [3, 2], "3 nodes"), ([0, 0, 1], [3], "as many")],
)
def test_bad_hierarchy(cluster, sizes, message):
    with pytest.raises(ValueError, match=message):
        Hierarchy([(P3, None), (NO_EDGES, None)], [torch.tensor(cluster)], sizes)


def test_a_huge_tree_is_refused():
    with pytest.raises(ValueError, match="padded size"):
        coarsen(P3, levels=50).tree_order()


@pytest.mark.parametrize("level", [0, 1])
def test_signals_and_graphs_in_tree_order(level):
    hierarchy, conv = coarsen(*grid_graph(5), 3), LightGCNConv()
    x = torch.rand(2, hierarchy.sizes[level], 3)
    padded = hierarchy.to_tree_order(x, level, fill=-1)
    assert (padded[0, :, 0] == -1).tolist() == (hierarchy.tree_order(level) >= x.size(1)).tolist()
    out = hierarchy.from_tree_order(conv(padded, *hierarchy.tree_graph(level)), level)
    assert_close(out, conv(x, *hierarchy.graph(level)))
