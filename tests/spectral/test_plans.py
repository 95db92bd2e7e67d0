import itertools

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral import GraphOperator
from pyg_spectral.nn import ChebConv, ChebNet
from pyg_spectral.ops import filters
from pyg_spectral.ops.layout import node_major
from pyg_spectral.utils import coarsen, grid_graph
from tests.reference import NORMALIZATIONS, dense, dense_cheb, messy_graph, with_gradients


@pytest.mark.parametrize("eigenbasis", [False, True])
@pytest.mark.parametrize(
    ("backend", "normalization", "directed"),
    # Triton's interpreter is slow, and a kernel sees no difference between these matrices.
    [
        *itertools.product(["auto", "portable"], NORMALIZATIONS, [False, True]),
        ("triton", "rw", True),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize("widths", [(1, 4), (3, 20), (20, 3)])
def test_every_plan_and_layout_equals_the_formula(
    backend, eigenbasis, normalization, directed, widths, monkeypatch
):
    monkeypatch.setattr(filters, "_eigenbasis_pays", lambda *_: eigenbasis)
    graph = messy_graph() if directed else to_undirected(*messy_graph())
    conv = ChebConv(*widths, 7, normalization).double()
    x = torch.randn(2, 3, 12, widths[0]).double().requires_grad_()
    for signal in (x, x[0], x[0, 0], node_major(x[0])):
        results = []
        for out in (conv(signal, *graph), dense_cheb(conv, signal, dense(*graph, 12))):
            (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
            results.append((out, *with_gradients(first, x, *conv.parameters())))
        assert_close(*results)
        assert results[0][0].is_contiguous()


@pytest.fixture
def decompositions(monkeypatch):
    calls, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(
        torch.linalg, "eigh", lambda matrix: calls.append(len(matrix)) or eigh(matrix)
    )
    return calls


def test_a_small_fixed_graph_is_decomposed_once(decompositions):
    conv, graph, x = ChebConv(32, 64, 25), grid_graph(12), torch.randn(100, 144, 32)
    with torch.inference_mode():
        first = conv(x, *graph)
    out = conv(x, *graph)
    out.sum().backward()
    assert decompositions == [144]
    assert torch.equal(out, first)
    assert_close(out, dense_cheb(conv, x, dense(*graph, 144)).float(), atol=2e-4, rtol=0)


def test_other_calls_keep_to_the_recurrence(decompositions):
    conv, (edges, weight), x = ChebConv(32, 64, 25), grid_graph(12), torch.randn(100, 144, 32)
    conv(x[0], edges, weight)
    conv(x, edges, weight.clone().requires_grad_()).sum().backward()
    conv(torch.randn(4, 1600, 32), GraphOperator(*grid_graph(40)))
    with torch.autocast("cpu"):
        conv(x, edges, weight)
    assert decompositions == []


def two_rings():
    ring = to_undirected(torch.stack([torch.arange(72), torch.arange(72).roll(1)]))
    return torch.cat([ring, ring + 72], dim=1), torch.ones(288)


def cut_in_two(strength=0.0):
    edges, weight = grid_graph(12)
    return edges, weight * torch.where((edges[0] < 72) == (edges[1] < 72), 1, strength)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("graph", "K", "spoil"),
    [
        (grid_graph(12), 5, torch.nan),
        (grid_graph(12), 5, 1e6),
        (two_rings(), 40, torch.nan),
        (cut_in_two(), 25, 1e6),
    ],
)
def test_nothing_changes_beyond_the_filters_reach(graph, K, spoil, compiled):
    conv, x = ChebConv(32, 32, K), torch.randn(128, 144, 32, requires_grad=True)
    factor = torch.ones(144, 1).index_fill(0, torch.tensor(0), spoil)
    run = torch.compile(conv, backend="aot_eager") if compiled else conv
    clean, spoiled = run(x, *graph), run(x * factor, *graph)
    assert torch.equal(spoiled[:, 100:], clean[:, 100:])
    direction = torch.randn_like(clean)
    (clean_grad,) = torch.autograd.grad(clean, x, direction)
    (spoiled_grad,) = torch.autograd.grad(run(x, *graph), x, direction * factor)
    assert torch.equal(spoiled_grad[:, 100:], clean_grad[:, 100:])


def test_a_weak_link_does_not_count_as_a_hop(decompositions):
    ChebConv(32, 32, 25)(torch.randn(128, 144, 32), *cut_in_two(1e-9))
    assert decompositions == []


@pytest.mark.parametrize(("K", "expected"), [(6, []), (7, [7])])
def test_the_eigenbasis_needs_a_hop_for_each_step_of_the_diameter(
    K, expected, decompositions, monkeypatch
):
    monkeypatch.setattr(filters, "_eigenbasis_pays", lambda *_: True)
    path = to_undirected(torch.stack([torch.arange(6), torch.arange(1, 7)]))
    ChebConv(2, 2, K)(torch.randn(3, 7, 2), path)
    assert decompositions == expected


def test_chebnet_on_mnist_filters_its_second_level_in_the_eigenbasis(decompositions):
    hierarchy = coarsen(*grid_graph(28), levels=4)
    ChebNet(hierarchy)(torch.rand(100, 784, 1))
    assert decompositions == [hierarchy.sizes[2]]
