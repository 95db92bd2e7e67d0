import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.utils import prune
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_spectral.nn import ChebConv
from tests.reference import (
    FORMATS,
    NO_EDGES,
    NORMALIZATIONS,
    P3,
    X3,
    as_format,
    assert_values,
    dense,
    dense_cheb,
    messy_graph,
    with_gradients,
)
from tests.strategies import graphs

STAR = torch.tensor([[0, 0, 0, 0, 0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 0, 0, 0, 0, 0]])
BOTH, BATCH = torch.cat([P3, STAR + 3], dim=1), torch.tensor([0] * 3 + [1] * 6)


@pytest.fixture(params=[True, False], ids=["kernels", "propagate"])
def t1(request):
    def build(normalization="sym"):
        conv = ChebConv(1, 1, 2, normalization, bias=False)
        conv.lins[0].weight.data.fill_(0), conv.lins[1].weight.data.fill_(1)
        conv.fuse = request.param
        return conv

    return build


@given(
    graph=graphs(),
    sizes=st.tuples(st.sampled_from([1, 3, 17]), st.sampled_from([1, 5, 18]), st.integers(1, 7)),
    normalization=st.sampled_from(NORMALIZATIONS),
    lambda_max=st.sampled_from([None, 7.5]),
    leading=st.sampled_from([(), (2,)]),
)
def test_formula(backend, graph, sizes, normalization, lambda_max, leading):
    conv = ChebConv(*sizes, normalization).double()
    x = torch.randn(*leading, graph[2], sizes[0]).double().requires_grad_()
    out = conv(x, *graph[:2], lambda_max=lambda_max)
    expected = dense_cheb(conv, x, dense(*graph), lambda_max)
    assert_close(*(with_gradients(y, x, *conv.parameters()) for y in (out, expected)))


def test_default_bound_is_per_graph(t1):
    out = t1(None)(torch.cat([X3, torch.ones(6, 1)]), BOTH, batch=BATCH)
    assert_values(out[:3], [-1.5, -2.5, -3])


def test_no_edges(t1):
    assert_values(t1(None)(X3, NO_EDGES), [-1, -2, -4])
    assert_values(t1(None)(X3, NO_EDGES, lambda_max=0.0), [-1, -2, -4])


def test_random_walk_matrix_is_pygs(t1):
    assert_values(t1("rw")(X3, P3), [-1, -5, -1])


@pytest.mark.parametrize("name", FORMATS)
def test_formats(t1, name):
    assert_values(t1()(X3, *as_format(name, P3, None, 3)), [-1.4142, -3.5355, -1.4142])


@pytest.mark.parametrize("loops", [0, 1, 3])
def test_explainer_mask(t1, loops):
    conv, edges = t1(), torch.cat([torch.arange(loops).expand(2, -1), P3], dim=1)
    set_masks(conv, torch.tensor([1.0] * loops + [0, 0, 1, 1]), edges, apply_sigmoid=False)
    assert_values(conv(X3, edges), [0, -2.828, -1.414])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lambda_max": 0.0}, ValueError, "positive"),
        ({"lambda_max": -1}, ValueError, "positive"),
        ({"lambda_max": torch.nan}, ValueError, "finite"),
        ({"lambda_max": torch.tensor([2.0, 0]), "batch": BATCH}, ValueError, "graph 1"),
        ({"lambda_max": torch.ones(2)}, ValueError, "'batch'"),
        ({"lambda_max": torch.ones(2), "batch": 2 * BATCH}, ValueError, "3 graphs"),
        ({"batch": BATCH[1:]}, ValueError, "9 nodes"),
        ({"batch": BATCH - 1}, IndexError, "index -1"),
    ],
)
def test_bad_bound(t1, options, error, message):
    with pytest.raises(error, match=message):
        t1()(torch.ones(9, 1), BOTH, **options)


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_per_graph_lambda_max_and_its_gradient(normalization):
    ours, theirs = ChebConv(3, 2, 4, normalization).double(), pyg.ChebConv(3, 2, 4, normalization)
    theirs.double().load_state_dict(ours.state_dict())
    x, bound = torch.randn(9, 3).double(), torch.tensor([2.0, 6.5]).double().requires_grad_()
    assert_close(*(with_gradients(c(x, BOTH, None, BATCH, bound), bound) for c in (ours, theirs)))
    assert gradcheck(lambda bound: ours(x, BOTH, None, BATCH, bound), bound)
    assert gradgradcheck(lambda bound: ours(x, BOTH, None, BATCH, bound), bound)


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_negative_weights_that_pyg_accepts(normalization):
    weight = torch.tensor([5.0, -4.5, 1, 1, 1, 6, 1, 1, 1, 1])
    ours, theirs = ChebConv(2, 2, 3, normalization), pyg.ChebConv(2, 2, 3, normalization)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(6, 2)
    assert_close(ours(x, STAR, weight), theirs(x, STAR, weight))


def test_lazy_layer_starts_as_pygs():
    x, outs = torch.randn(3, 5), []
    for kind in (ChebConv, pyg.ChebConv):
        torch.manual_seed(1)
        conv = kind(-1, 4, 2)  # PyG's cannot be lazy beyond K = 2.
        outs.append(conv(x, P3))
    assert_close(*outs)
    loaded = ChebConv(-1, 4, 2)
    loaded.load_state_dict(conv.state_dict())
    assert_close(loaded(x, P3), outs[0])
    assert repr(loaded) == repr(conv)
    assert ChebConv(-1, 4, 5)(x, P3).shape == (3, 4)


def test_pruned_weights_are_used():
    conv, (edges, weight), x = ChebConv(4, 4, 3), messy_graph(), torch.randn(12, 4)
    prune.random_unstructured(conv.lins[1], "weight", 0.5)
    conv.lins[1].weight_orig.data.mul_(3)
    assert_close(conv(x, edges, weight), dense_cheb(conv, x, dense(edges, weight, 12)).float())


@pytest.mark.parametrize("args", [(1, 1, 0), (1, 1, 10**9), (1, -1, 2), (1, 1, 2, "l2")])
def test_bad_arguments(args):
    with pytest.raises(ValueError, match="must be"):
        ChebConv(*args)


def test_bad_signal():
    with pytest.raises(ValueError, match="1 channels"):
        ChebConv(2, 2, 2)(X3, P3)
    with pytest.raises(TypeError, match="bipartite"):
        ChebConv(1, 2, 2)((X3, X3), P3)
