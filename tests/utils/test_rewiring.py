import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_spectral.transforms import ReplaceRandomEdges
from pyg_spectral.utils import grid_graph, replace_random_edges
from tests.reference import P3, dense
from tests.strategies import graphs


@given(graphs(), st.sampled_from([0, 0.3, 1]), st.integers(0, 9))
def test_a_share_of_the_edges_is_replaced(graph, p, seed):
    edges, weight = to_undirected(*graph)
    result = replace_random_edges(edges, weight, p, graph[2], seed)
    before, after = dense(edges, weight, graph[2]), dense(*result, graph[2])
    count = int(before.triu(1).count_nonzero())
    assert_close(after, after.t())
    assert_close(after.diag(), before.diag())
    assert after.triu(1).count_nonzero() == count
    assert (after.triu(1) == 1).sum() == round(p * count)
    assert (after.isclose(before, rtol=1e-14, atol=0) | (after == 1) | (after == 0)).all()


def test_transform_is_seeded():
    data = Data(edge_index=grid_graph(6)[0], num_nodes=36)
    first, again, other = (ReplaceRandomEdges(0.5, seed)(data).edge_index for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    with pytest.raises(ValueError, match="undirected"):
        replace_random_edges(P3[:, :1])
