import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral import GraphOperator
from pyg_spectral.graph.blocks import is_node_major, node_major
from pyg_spectral.nn import ChebConv
from pyg_spectral.spectral import plans
from pyg_spectral.utils import grid_graph
from tests.reference import NORMALIZATIONS, dense, dense_cheb, messy_graph, with_gradients


@pytest.mark.parametrize("eigenbasis", [False, True])
@pytest.mark.parametrize("normalization", NORMALIZATIONS)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("widths", [(1, 4), (3, 20), (20, 3)])
def test_every_plan_and_layout_equals_the_formula(
    backend, eigenbasis, normalization, directed, widths, monkeypatch
):
    monkeypatch.setattr(plans, "_eigenbasis_pays", lambda *_: eigenbasis)
    graph = messy_graph() if directed else to_undirected(*messy_graph())
    conv = ChebConv(*widths, 7, normalization).double()
    x = torch.randn(2, 3, 12, widths[0]).double().requires_grad_()
    for signal in (x, x[0], x[0, 0], node_major(x[0])):
        results = []
        for out in (conv(signal, *graph), dense_cheb(conv, signal, dense(*graph, 12))):
            (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
            results.append((out, *with_gradients(first, x, *conv.parameters())))
        assert_close(*results)
        assert (
            is_node_major(results[0][0]) if is_node_major(signal) else results[0][0].is_contiguous()
        )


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
