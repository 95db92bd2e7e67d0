import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral.utils import (
    chebyshev_basis,
    fourier_basis,
    fourier_transform,
    grid_graph,
    inverse_fourier_transform,
    lanczos_basis,
)
from tests.reference import NO_EDGES, P3, X3, dense, dense_laplacian, messy_graph
from tests.strategies import graphs

SYMMETRIC = ["sym", None]


def ring(size, first=0):
    nodes = torch.arange(size) + first
    return to_undirected(torch.stack([nodes, nodes.roll(1)]))


@given(graphs(), st.sampled_from(SYMMETRIC))
def test_full_basis_and_transforms(graph, normalization):
    edges, weight = to_undirected(*graph)
    values, vectors = fourier_basis(edges, weight, normalization, graph[2])
    laplacian = dense_laplacian(dense(edges, weight, graph[2]), normalization)
    assert_close(vectors @ values.diag() @ vectors.t(), laplacian)
    assert (values.diff() >= 0).all()
    x = torch.randn(2, graph[2], 3).double()
    filtered = inverse_fourier_transform(values[:, None] * fourier_transform(x, vectors), vectors)
    assert_close(filtered, laplacian @ x)


@pytest.mark.parametrize("normalization", SYMMETRIC)
@pytest.mark.parametrize(
    "edges",
    [
        ring(1500),
        grid_graph(30, diagonals=False)[0],
        to_undirected(messy_graph(800, 5000)[0]),
        torch.cat([ring(600), ring(600, 600), ring(5, 1203)], dim=1),
        to_undirected(torch.stack([torch.zeros(700).long(), torch.arange(1, 701)])),
    ],
    ids=["ring", "grid", "random", "components", "star"],
)
def test_lowest_eigenpairs_repeated_ones_included(edges, normalization):
    weight, size = torch.ones(edges.size(1)).double(), int(edges.max()) + 1
    laplacian = dense_laplacian(dense(edges, weight, size), normalization)
    values, vectors = fourier_basis(edges, weight, normalization, k=9)
    assert_close(values, torch.linalg.eigvalsh(laplacian)[:9], atol=1e-9, rtol=0)
    assert_close(laplacian @ vectors, vectors * values)
    assert_close(vectors.t() @ vectors, torch.eye(9).double())


def test_a_large_graph_needs_k():
    with pytest.raises(ValueError, match=r"10,000 nodes.*'k'.*ChebConv"):
        fourier_basis(ring(20_000))
    values, _ = fourier_basis(ring(20_000), k=3)
    assert values[2].item() == pytest.approx(1 - math.cos(2 * math.pi / 20_000), rel=1e-4)


@pytest.mark.parametrize("call", [fourier_basis, lambda edges: lanczos_basis(X3, edges, 2)])
def test_directed_graphs_are_refused(call):
    with pytest.raises(ValueError, match="undirected"):
        call(P3[:, :3])


@given(graphs(), st.integers(1, 6))
def test_chebyshev_basis(graph, K):
    edges, weight = to_undirected(*graph)
    x = torch.randn(2, graph[2], 3).double()
    values, vectors = torch.linalg.eigh(dense_laplacian(dense(edges, weight, graph[2]), "sym"))
    gains = torch.cos(torch.arange(K)[:, None] * torch.acos(2 * values / 2.5 - 1 + 1e-15))
    expected = torch.stack([vectors @ gain.diag() @ vectors.t() @ x for gain in gains])
    assert_close(chebyshev_basis(x, edges, K, weight, lambda_max=2.5), expected)


@pytest.mark.parametrize("normalization", SYMMETRIC)
@pytest.mark.parametrize("K", [1, 2, 6])
def test_lanczos_parts_are_the_ritz_projections(backend, K, normalization):
    edges, weight = to_undirected(*messy_graph(20, 60))
    laplacian, x = (
        dense_laplacian(dense(edges, weight, 20), normalization),
        torch.randn(2, 20, 1).double(),
    )
    parts = lanczos_basis(x, edges, K, weight, normalization)
    for signal, found in zip(x, parts.unbind(1), strict=True):
        krylov = torch.linalg.qr(
            torch.cat([laplacian.matrix_power(k) @ signal for k in range(K)], 1)
        ).Q
        ritz = krylov @ torch.linalg.eigh(krylov.t() @ laplacian @ krylov).eigenvectors
        assert_close(found[..., 0], (ritz * (signal.t() @ ritz)).t())
    assert gradcheck(
        lambda x: lanczos_basis(x, edges, K, weight, normalization),
        x.requires_grad_(),
        fast_mode=True,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lanczos_zero_signal_and_early_breakdown(dtype):
    edges, weight = to_undirected(*messy_graph(20, 60, dtype=dtype))
    vectors = fourier_basis(edges, weight, num_nodes=20)[1]
    x = torch.stack(
        [0 * vectors[:, 0], 1e-30 * vectors[:, 3], vectors[:, 2] + vectors[:, 15]], dim=1
    )
    parts = lanczos_basis(x.requires_grad_(), edges, 25, weight)
    expected = torch.zeros_like(parts)
    expected[0, :, 2], expected[1, :, 2] = vectors[:, 2], vectors[:, 15]
    assert_close(parts, expected, atol=1e-5, rtol=0)
    assert_close(1e30 * parts[0, :, 1], vectors[:, 3])
    parts.square().sum().backward()
    assert x.grad.isfinite().all()
    assert_close(lanczos_basis(X3, NO_EDGES, 2, normalization=None), torch.stack([X3, 0 * X3]))


def test_lanczos_treats_each_graph_of_a_batch_alone():
    x, batch = torch.randn(10, 2).double(), torch.tensor([0] * 3 + [1] * 7)
    together = lanczos_basis(x, torch.cat([P3, ring(7, 3)], dim=1), 4, batch=batch)
    assert_close(
        together, torch.cat([lanczos_basis(x[:3], P3, 4), lanczos_basis(x[3:], ring(7), 4)], 1)
    )


def test_lanczos_is_blind_to_a_heavier_batch_mate_and_to_rounding():
    (edges, weight), x = grid_graph(8), torch.randn(64, 1)
    both = torch.cat([edges, edges + 64], dim=1), 5, torch.cat([weight, 1e5 * weight]), None
    together = lanczos_basis(x.repeat(2, 1), *both, torch.arange(128) // 64)
    assert_close(together[:, :64], lanczos_basis(x, edges, 5, weight, None))
    edges, weight = grid_graph(20)
    modes = fourier_basis(edges, weight.double())[1][:, [100, 110, 120, 130]].float()
    parts = lanczos_basis(modes.sum(1, keepdim=True), edges, 10, weight)
    assert_close(parts[:4, :, 0], modes.t(), atol=1e-3, rtol=0)
