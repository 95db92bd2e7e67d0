"""The iteration for the lowest eigenpairs, on each of its routes."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral import GraphOperator
from pyg_spectral.spectral.inverse import inverse_of
from pyg_spectral.spectral.laplacian import host_laplacian
from pyg_spectral.utils import fourier_basis, grid_graph, knn_graph, laplacian
from tests.reference import dense, dense_laplacian, messy_graph
from tests.strategies import graphs


def shaped(shape, size):
    later = torch.arange(1, size)
    if shape == "cloud":
        return knn_graph(torch.rand(size, 3), 6)[0]
    if shape == "random":
        return to_undirected(messy_graph(size, 2 * size)[0])
    if shape == "cliques":  # Their many equal eigenvalues overflow the block.
        cliques = (
            torch.combinations(torch.arange(10)).t()[:, None]
            + torch.arange(1, size - 9, 10)[:, None]
        )
        return to_undirected(torch.cat([cliques.flatten(1), shaped("star", size)], dim=1))
    parents = {"chain": later - 1, "star": 0 * later, "tree": later * torch.rand(size - 1)}[shape]
    return to_undirected(torch.stack([later, parents.long()]))


@settings(max_examples=25)
@given(
    st.sampled_from(["cloud", "random", "cliques", "chain", "star", "tree"]),
    st.integers(1, 30),
    st.sampled_from(["sym", None]),
    st.sampled_from([torch.float32, torch.float64]),
    st.sampled_from([0, 3]),
)
def test_the_stated_residuals_hold(shape, k, normalization, dtype, spread):
    torch.manual_seed(k)
    edges = shaped(shape, 401)
    edges, weight = to_undirected(edges, 10 ** (spread * torch.rand(edges.size(1), dtype=dtype)))
    laplacian = dense_laplacian(dense(edges, weight, 401), normalization)
    values, vectors = (t.double() for t in fourier_basis(edges, weight, normalization, 401, k))
    bound = (2e-6 if dtype == torch.float32 else 2e-11) * float(laplacian.diag().max())
    assert (laplacian @ vectors - vectors * values).norm(dim=0).max() <= bound
    assert_close(values, torch.linalg.eigvalsh(laplacian)[:k], rtol=0, atol=bound)
    assert_close(vectors.t() @ vectors, torch.eye(k).double(), rtol=0, atol=1e-5)


def test_tiny_eigenvalues_keep_their_digits():
    values, vectors = fourier_basis(shaped("chain", 30_000), normalization=None, k=5)
    angles = torch.arange(5).double() * math.pi / 30_000
    assert_close(values, (2 - 2 * angles.cos()).float(), rtol=1e-5, atol=0)
    waves = torch.nn.functional.normalize(
        ((torch.arange(30_000)[:, None] + 0.5) * angles).cos(), dim=0
    )
    assert_close((vectors * waves).sum(0).abs(), torch.ones(5).double(), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "changed", "value"), [("random", 400, -0.5), ("random", 1, -500), ("chain", 3, 1e-13)]
)
def test_negative_weights_and_weak_links(shape, changed, value):
    edges = shaped(shape, 900)
    edges = edges[:, edges[0] < edges[1]]
    weight = torch.ones(edges.size(1)).double()
    weight[torch.randperm(len(weight))[:changed]] = value
    edges, weight = to_undirected(edges, weight)
    laplacian = dense_laplacian(dense(edges, weight, 900), None)
    values, vectors = fourier_basis(edges, weight, None, 900, k=8)
    assert_close(values, torch.linalg.eigvalsh(laplacian)[:8])
    assert_close(laplacian @ vectors, vectors * values)


def test_vectors_that_near_zero_eigenvalues_drown_are_replaced():
    edges = shaped("chain", 30_000)
    weight = torch.where(edges.sum(0) % 14_001 == 0, 1e-12, 1)
    lengths = 7001, 14_001, 8998
    expected = sorted(1 - math.cos(j * math.pi / (n - 1)) for n in lengths for j in range(17))[:17]
    assert_close(
        fourier_basis(edges, weight, k=17)[0], torch.tensor(expected), rtol=1e-4, atol=1e-13
    )


def test_results_repeat_and_leave_torchs_generator_alone():
    edges, state = grid_graph(20)[0], torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode():
        first = fourier_basis(edges, k=5)
    assert_close(first, fourier_basis(edges, k=5), rtol=0, atol=0)
    assert torch.equal(state, torch.get_rng_state())


def test_failing_to_converge_says_why(monkeypatch):
    monkeypatch.setattr("pyg_spectral.spectral.filtered_iteration._MAX_PRODUCTS", 20)
    with pytest.raises(RuntimeError, match=r"900 nodes did not converge.*too close together"):
        fourier_basis(grid_graph(30)[0], k=5)


@given(graphs(30))
def test_the_inverse_solves_or_declines(graph):
    edges, weight = to_undirected(*graph)
    matrix, x = (
        host_laplacian(GraphOperator(edges, weight, graph[2]), None),
        torch.randn(graph[2], 3).double(),
    )
    shifted = matrix.toarray() + 0.1 * np.eye(graph[2])
    expected, fill = (
        np.linalg.solve(shifted, x.numpy()),
        np.count_nonzero(np.tril(np.linalg.cholesky(shifted), -1)),
    )
    assert inverse_of(matrix, 0.1, fill - 1) is None
    inverse_of(matrix, 0.1, fill)(x)
    assert_close(x.numpy(), expected)


@pytest.mark.parametrize(
    ("size", "has_rim", "k"), [(350, False, 2), (700, False, 2), (400, True, 5)]
)
def test_a_given_laplacian_with_a_hub(size, has_rim, k):
    rim = torch.arange(1, size + 1)
    edges = [torch.stack([0 * rim, rim]), *[torch.stack([rim, rim.roll(1)])] * has_rim]
    given = laplacian(to_undirected(torch.cat(edges, 1)), normalization=None)
    values = fourier_basis(*given, "laplacian", k=k)[0]
    expected = torch.linalg.eigvalsh(torch.sparse_coo_tensor(*given).to_dense().double())[:k]
    assert_close(values.double(), expected, atol=1e-4, rtol=0)
