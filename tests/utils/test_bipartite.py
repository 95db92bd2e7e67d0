import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import coalesce, to_undirected

from pyg_spectral.graph.pairs import pair_keys
from pyg_spectral.utils import bipartite_adjacency
from tests.reference import dense, power


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 40), st.booleans())
def test_formula(num_users, num_items, count, self_loops):
    pairs = torch.stack([torch.randint(num_users, (count,)), torch.randint(num_items, (count,))])
    before, size = pairs.clone(), num_users + num_items
    block = dense(pairs + torch.tensor([[0], [num_users]]), None, size).clamp(max=1)
    block = block + block.t()
    scale = power(block.sum(1), -0.5)
    graph = bipartite_adjacency(pairs, num_users, num_items, self_loops)
    expected = scale[:, None] * block * scale + self_loops * torch.eye(size)
    assert_close(dense(*graph, size), expected, atol=1e-6, rtol=0)
    assert_close(pairs, before)
    if not self_loops:
        assert_close(coalesce(*graph), graph)


@pytest.mark.parametrize(
    ("pairs", "counts", "error", "message"),
    [
        ([[0], [-1]], (), IndexError, "index -1"),
        ([[2], [0]], (2,), IndexError, "index 2.* 2 users"),
        ([[0], [10**12]], (), ValueError, "num_items"),
        ([[0.0], [1.0]], (), ValueError, "integers"),
        ([[0, 1]] * 3, (), ValueError, "shape"),
    ],
)
def test_bad_input(pairs, counts, error, message):
    with pytest.raises(error, match=message):
        bipartite_adjacency(torch.tensor(pairs), *counts)


def test_threads_share_a_large_graph():
    pairs = torch.stack([torch.randint(900, (400_000,)), (700 * torch.rand(400_000) ** 3).long()])
    edges = to_undirected(pairs + torch.tensor([[0], [900]]))
    assert_close(bipartite_adjacency(pairs, 900, 800), gcn_norm(edges, add_self_loops=False))


def test_ids_that_need_long_keys():
    edges, _ = bipartite_adjacency(torch.tensor([[99_999, 0, 99_999], [99_999, 5, 99_999]]))
    assert edges[1].tolist() == [100_005, 199_999, 0, 99_999]


@pytest.mark.parametrize("count", [0, 100, 5000])
@pytest.mark.parametrize("sizes", [(1, 1), (50, 2048), (1 << 16, 1 << 16), (1 << 30, 1 << 30)])
def test_pair_keys_are_sorted_and_distinct(count, sizes):
    pairs = torch.stack([torch.randint(size, (count,)) for size in sizes]).repeat(1, 2)
    assert pair_keys(pairs).tolist() == sorted({u << 32 | i for u, i in pairs.t().tolist()})
