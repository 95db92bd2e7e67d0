import copy
import gc
import io
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close

from pyg_spectral import GraphOperator
from pyg_spectral.graph import GraphCache
from pyg_spectral.nn import ChebConv, LightGCNConv
from pyg_spectral.ops.lookup import operator_for
from tests.reference import FORMATS, P3, X3, as_format, dense, dense_lightgcn, messy_graph


def test_operator_owns_its_arrays():
    edges, weight = P3.int(), torch.ones(4)
    operator = GraphOperator(edges, weight)
    edges.zero_(), weight.zero_()
    for array in (*operator.edges(), operator.edge_index):
        array.zero_()
    assert_close(LightGCNConv()(X3, operator), LightGCNConv()(X3, P3))


def test_operator_follows_learned_weights():
    weight = torch.nn.Parameter(torch.ones(4))
    operator, conv = GraphOperator(P3, weight), LightGCNConv(normalize=False)
    for scale in (2, 4):
        weight.data.mul_(2)
        conv(X3, operator).sum().backward()
        assert_close(conv(X3, operator), scale * conv(X3, P3))
    assert_close(weight.grad, 2 * X3[P3[0], 0])
    weight.data[1] = torch.nan
    with pytest.raises(ValueError, match="Edge 1"):
        conv(X3, operator)


def test_weights_beside_an_operator():
    weight, conv = torch.rand(4), LightGCNConv()
    assert_close(conv(X3, GraphOperator(P3), weight), conv(X3, P3, weight))
    with pytest.raises(ValueError, match="own weights"):
        conv(X3, GraphOperator(P3, weight), weight)


def test_operator_is_stored_weights_only():
    operator, file = GraphOperator(P3, torch.rand(4), 5), io.BytesIO()
    torch.save(operator, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)
    assert loaded.size == (5, 5)
    assert_close(loaded.edges(), operator.edges())
    assert loaded.to("cpu") is loaded


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((torch.tensor([[0], [10**12]]),), ValueError, "num_nodes"),
        ((P3, None, 2), IndexError, "index 2.* 2 nodes"),
        ((P3, None, (3, 2)), IndexError, "2 target nodes"),
        ((P3, None, 2.5), TypeError, "integer"),
        ((P3.tolist(),), TypeError, "got list"),
        ((torch.eye(3).to_sparse(), None, 4), ValueError, "3 nodes where 4"),
        ((torch.eye(4).to_sparse_bsr(2),), ValueError, "COO, CSR or CSC"),
    ],
)
def test_bad_operator(args, error, message):
    with pytest.raises(error, match=message):
        GraphOperator(*args)


@pytest.mark.parametrize("size", [12, 9000])
@pytest.mark.parametrize("write", [lambda t: t, lambda t: t.data, torch.Tensor.numpy])
def test_edits_in_place_are_seen(write, size):
    (edges, weight), x = messy_graph(12, size), torch.randn(12, 3).double()
    conv = LightGCNConv()
    for target, place, value in [(edges, (0, -1), 11), (weight, -1, 9.0), (edges, (1, 0), 11)]:
        conv(x, edges, weight)
        write(target)[place] = value
        assert_close(conv(x, edges, weight), dense_lightgcn(x, dense(edges, weight, 12)))
    write(edges)[0, 0] = 1 << 32
    with pytest.raises(IndexError):
        conv(x, edges, weight)


def test_edits_of_a_matrix_lambda_max_and_batch_are_seen():
    matrix, _ = as_format("csr", P3, torch.ones(4), 3)
    conv, bound, batch = ChebConv(1, 2, 3), torch.tensor([2.0, 3.0]), torch.tensor([0, 0, 0])
    for array in (matrix.values().data[:1], bound.data, batch.data):
        before = conv(X3, matrix, None, batch, bound)
        array += 1
        after = conv(X3, matrix, None, batch, bound)
        assert not torch.allclose(before, after)
        assert_close(after, conv(X3, GraphOperator(matrix), None, batch, bound))


def test_inputs_stay_resizable():
    edges, x = torch.randint(9, (2, 9000)), torch.randn(9, 4)
    conv = LightGCNConv()
    conv(x, edges), conv(x, edges)
    assert (edges.resize_(2, 99_000).size(1), x.resize_(99, 4).size(0)) == (99_000, 99)


@pytest.mark.parametrize("name", FORMATS)
def test_a_graph_is_prepared_once_for_all_layers(name):
    def prepared(cache):
        return cache.prepare(*as_format(name, *messy_graph(), 12), (12, 12))

    first, second = GraphCache(), GraphCache()
    if name == "operator":
        operator = prepared(first)
        assert first.prepare(operator, None, (12, 12)).pattern is operator.pattern
    else:
        assert prepared(first) is prepared(first) is prepared(second)


def test_cache_is_bounded_and_ends_with_its_layer():
    cache = GraphCache()
    seen = [weakref.ref(cache.prepare(*messy_graph(seed=i), (12, 12))) for i in range(90, 99)]
    assert sum(ref() is not None for ref in seen) == 4
    gc.disable()  # Reference counts alone must free the arrays.
    try:
        del cache
        assert all(ref() is None for ref in seen)
    finally:
        gc.enable()


def test_cache_is_not_stored():
    conv = ChebConv(2, 2, 2)
    size = len(pickle.dumps(conv))
    out = conv(torch.ones(500, 2), *messy_graph(500, 5000))
    assert len(pickle.dumps(conv)) < size + 100
    assert_close(copy.deepcopy(conv)(torch.ones(500, 2), *messy_graph(500, 5000)), out)


@pytest.mark.parametrize("conv", [LightGCNConv(), ChebConv(1, 1, 3, None)])
def test_training_after_inference(conv):
    with torch.inference_mode():
        edges, weight = P3.clone(), torch.ones(4)
        expected = conv(X3, edges, weight)
    x, learned = X3.clone().requires_grad_(), torch.ones(4, requires_grad=True)
    for out in (conv(x, edges, weight), conv(x, P3, learned)):
        assert_close(out, expected)
        out.sum().backward()
    assert learned.grad.isfinite().all()


def test_a_later_call_does_not_disturb_a_pending_backward_pass():
    (edges, weight), x = messy_graph(), torch.randn(12, 3).double().requires_grad_()
    conv = LightGCNConv(normalize=False)
    out, expected = conv(x, edges, weight), dense(edges, weight, 12).sum(1, keepdim=True)
    weight.mul_(3), edges.copy_(edges.flip(0))
    conv(x, edges, weight)
    out.sum().backward()
    assert_close(x.grad, expected.expand(-1, 3))


def test_weights_that_are_frozen_for_a_while():
    weight, conv = torch.nn.Parameter(torch.ones(4)), LightGCNConv(normalize=False)
    operator = GraphOperator(P3, weight)
    weight.requires_grad_(False)
    before = conv(X3, operator)
    weight.mul_(2)
    assert_close(conv(X3, operator), 2 * before)


def test_a_functions_graph_lives_as_long_as_the_callers_tensor():
    edges = torch.tensor([[0, 1, 2], [2, 2, 1]])
    operator = weakref.ref(operator_for(X3, edges, None))
    assert operator_for(X3, edges, None) is operator()
    edges[0, 0] = 1
    operator = weakref.ref(operator_for(X3, edges, None))
    assert_close(operator().edges()[0], edges)
    del edges
    assert operator() is None
