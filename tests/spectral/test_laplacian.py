import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.utils import get_laplacian, to_undirected

from pyg_spectral.utils import grid_graph, lambda_max, laplacian, rescale_laplacian
from tests.reference import NO_EDGES, NORMALIZATIONS, P3, dense, dense_laplacian, messy_graph
from tests.strategies import graphs


def radius(edges, weight, num_nodes, normalization):
    matrix = dense_laplacian(dense(edges, weight, num_nodes), normalization)
    return torch.linalg.eigvals(matrix).abs().max().item()


@given(graphs(), st.sampled_from(NORMALIZATIONS))
def test_laplacian_and_rescaling(graph, normalization):
    result = laplacian(*graph[:2], normalization, graph[2])
    assert_close(result, get_laplacian(*graph[:2], normalization, num_nodes=graph[2]))
    before = [tensor.clone() for tensor in result]
    expected = 2 * dense_laplacian(dense(*graph), normalization) / 3 - torch.eye(graph[2])
    assert_close(dense(*rescale_laplacian(*result, 3.0), graph[2]), expected)
    assert_close(list(result), before)


@given(
    graphs(),
    st.sampled_from(NORMALIZATIONS),
    st.booleans(),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_lambda_max_of_small_graphs(graph, normalization, undirected, dtype):
    edges, weight = graph[0], graph[1].to(dtype)
    if undirected:
        edges, weight = to_undirected(edges, weight)
    true = radius(edges, weight, graph[2], normalization)
    assert (
        true * (1 - 1e-14)
        <= lambda_max(edges, weight, normalization, graph[2]).item()
        <= true * (1 + 1e-6)
    )


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize(
    "graph", [grid_graph(20), messy_graph(400, 3000)], ids=["grid", "directed"]
)
def test_lambda_max_of_larger_graphs(graph, normalization):
    true, found = radius(*graph, 400, normalization), lambda_max(*graph, normalization, 400)
    assert true <= found.item() <= true * (1 + 1e-5)
    assert found == lambda_max(*graph, normalization, 400)


def test_a_crowded_spectrum_ends_above_the_true_value():
    ring = to_undirected(torch.stack([torch.arange(20_000), torch.arange(20_000).roll(1)]))
    edges = torch.cat([ring, to_undirected(ring[:, :1] * 0 + torch.tensor([[0], [2]]))], dim=1)
    assert 2 - 1e-6 <= lambda_max(edges).item() <= 2
    square = to_undirected(
        torch.cat([ring, torch.stack([torch.arange(20_000), torch.arange(20_000).roll(2)])], 1)
    )
    angles = torch.arange(20_000).double() * 2 * math.pi / 20_000
    true = (4 - 2 * angles.cos() - 2 * (2 * angles).cos()).max().item()
    assert true <= lambda_max(square, normalization=None).item() <= true * (1 + 2e-4)


@pytest.mark.parametrize(
    ("edges", "num_nodes", "value"),
    [(NO_EDGES, 1, 0), (P3[:, :2], 2, 2), (NO_EDGES, 3, 0), (NO_EDGES, 0, 0)],
)
def test_tiny_graphs(edges, num_nodes, value):
    assert lambda_max(edges, None, None, num_nodes) == value


def test_one_value_for_each_graph():
    edges, batch = torch.tensor([[0, 2], [2, 0]]), torch.tensor([2, 0, 2])
    assert lambda_max(edges, normalization=None, batch=batch).tolist() == [0, 0, 2]
    with pytest.raises(ValueError, match="different graphs"):
        lambda_max(P3, batch=batch)
