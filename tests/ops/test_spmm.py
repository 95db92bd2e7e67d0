import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from pyg_spectral import GraphOperator
from pyg_spectral.utils import spmm
from tests.reference import FORMATS, P3, X3, as_format, dense, messy_graph, with_gradients
from tests.strategies import graphs


def formula(edges, weight, size, x, reduce):
    counts = dense(edges, None, size).sum(0).clamp(min=1)[:, None]
    return dense(edges, weight, size).t() @ x / (counts if reduce == "mean" else 1)


def rectangle(sources=7, targets=9):
    """Without duplicates, which a sparse matrix would count as one entry."""
    edges = (torch.rand(sources, targets - 1) < 0.5).nonzero().t()
    return edges, torch.randn(edges.size(1), dtype=torch.float64), (sources, targets)


@given(graphs(), st.sampled_from(["sum", "mean"]), st.sampled_from([(), (2,)]), st.integers(1, 40))
def test_formula(backend, graph, reduce, leading, width):
    edges, weight, size = graph
    x = torch.randn(*leading, size, width).double().requires_grad_()
    weight = weight.clone().requires_grad_()
    outs = spmm(edges, x, weight, reduce), formula(edges, weight, size, x, reduce)
    assert_close(*(with_gradients(out, x, weight) for out in outs))


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("name", FORMATS)
def test_rectangles_in_every_format_eager_and_compiled(name, reduce):
    torch.compiler.reset()
    (edges, weight, size), x = rectangle(), torch.randn(7, 3).double().requires_grad_()
    inputs = (x,) if name == "csc" else (x, weight.requires_grad_())
    expected = with_gradients(formula(edges, weight, size, x, reduce), *inputs)
    targets = 9 if name in ("edge_index", "int32") else None
    is_whole = name in ("edge_index", "int32", "EdgeIndex", "operator")
    for run in (spmm, torch.compile(spmm, fullgraph=is_whole, backend="aot_eager")):
        graph, given_weight = as_format(name, edges, weight, size)
        out = run(graph, x, given_weight, reduce, targets)
        assert_close(with_gradients(out, *inputs), expected)


def test_compiling_does_not_swap_the_operands():
    edges, weight = messy_graph()
    operator, x = GraphOperator(edges, weight.float(), 12), torch.randn(12, 12)
    assert_close(torch.compile(lambda x: operator @ x, backend="eager")(x), operator @ x)
    with pytest.raises(TypeError, match="unsupported operand"):
        torch.compile(lambda x: x @ operator, backend="eager")(x)


def test_the_operators_product():
    (edges, weight, size), x = rectangle(), torch.randn(7, 3).double().requires_grad_()
    operator = GraphOperator(edges, weight, size)
    expected = with_gradients(formula(edges, weight, size, x, "sum"), x)
    compiled = torch.compile(lambda x: operator @ x, fullgraph=True, backend="aot_eager")
    for out in (operator @ x, compiled(x)):
        assert_close(with_gradients(out, x), expected)
    assert_close(operator @ x[:, 0], expected[0][:, 0])
    assert (operator @ x.half()).dtype == torch.half


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_second_derivatives_torch_func_and_tracing():
    (edges, weight), x = messy_graph(), torch.randn(12, 3).double().requires_grad_()

    def product(x, weight):
        return spmm(edges, x, weight, "mean")

    assert gradgradcheck(product, (x, weight.requires_grad_()), fast_mode=True)
    assert_close(torch.func.vmap(product, (0, None))(x[None], weight)[0], product(x, weight))
    assert_close(torch.jit.trace(product, (x, weight))(2 * x, weight), 2 * product(x, weight))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: spmm(P3, X3, reduce="max"), ValueError, "'sum' or 'mean'"),
        (lambda: spmm(P3, X3, num_targets=2), IndexError, "2 target nodes"),
        (lambda: spmm(P3, X3, num_targets=2.5), TypeError, "num_targets"),
        (lambda: spmm(P3, X3[:2]), IndexError, "index 2"),
        (lambda: spmm(P3, X3.numpy()), TypeError, "tensor"),
        (lambda: spmm(P3.tolist(), X3), TypeError, "got list"),
        (lambda: X3 @ GraphOperator(P3), TypeError, "GraphOperator"),
        (lambda: GraphOperator(P3) @ torch.ones(4, 1), ValueError, "3 nodes where 4"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
