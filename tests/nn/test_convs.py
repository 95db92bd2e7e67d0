"""What `LightGCNConv` and `ChebConv` both promise."""

import itertools

import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from pyg_spectral.nn import ChebConv, LightGCNConv
from tests.reference import FORMATS, NO_EDGES, P3, X3, as_format, messy_graph, with_gradients

KINDS = {
    "lightgcn": (LightGCNConv, pyg.LGConv, ()),
    "unnormalised": (LightGCNConv, pyg.LGConv, (False,)),
    "cheb-widening": (ChebConv, pyg.ChebConv, (4, 6, 4, "sym")),
    "cheb-narrowing": (ChebConv, pyg.ChebConv, (4, 2, 5, None)),
    "cheb-rw": (ChebConv, pyg.ChebConv, (4, 4, 3, "rw")),
}


@pytest.fixture(params=KINDS)
def twins(request):
    """Return a function that builds our layer and PyG's, with the same parameters."""

    def build(dtype=torch.float64, **options):
        our_class, their_class, args = KINDS[request.param]
        ours, theirs = our_class(*args, **options), their_class(*args, **options)
        for parameter in theirs.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        ours.load_state_dict(theirs.state_dict())
        return ours.to(dtype), theirs.to(dtype)

    return build


def connected_graph(dtype=torch.float64):
    """A messy graph with no zero degree, at which PyG's weight gradients are NaN."""
    edges, weight = messy_graph(dtype=dtype)
    ring = torch.stack([torch.arange(12), torch.arange(12).roll(1)])
    return torch.cat([edges, ring], dim=1), torch.cat([weight, torch.rand(12) + 0.1])


def signal(*leading, dtype=torch.float64):
    return torch.randn(*leading, 12, 4, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_outputs_and_gradients_equal_pygs(twins, backend, name, learned):
    (ours, theirs), (edges, weight), x = twins(), connected_graph(), signal()
    inputs = (x, weight.requires_grad_()) if learned else (x,)
    if learned and name == "csc":
        pytest.skip("torch cannot differentiate a conversion to CSC")
    expected = with_gradients(theirs(x, edges, weight), *inputs, *theirs.parameters())
    for ours.fuse in (True, True, False):  # prepared, cached, through `propagate`
        out = ours(x, *as_format(name, edges, weight, 12))
        assert_close(with_gradients(out, *inputs, *ours.parameters()), expected)


@pytest.mark.parametrize("name", FORMATS)
def test_unweighted_formats(twins, name):
    (ours, theirs), (edges, _), x = twins(), messy_graph(), signal()
    assert_close(ours(x, *as_format(name, edges, None, 12)), theirs(x, edges))


@pytest.mark.parametrize("leading", [(1,), (3,), (2, 3), (0,)])
def test_leading_dimensions(twins, backend, leading):
    (ours, theirs), graph, x = twins(), messy_graph(), signal(*leading)
    out = ours(x, *graph)
    assert out.is_contiguous()
    assert_close(with_gradients(out, x), with_gradients(theirs(x, *graph), x))


@pytest.mark.parametrize(
    "options",
    [{"flow": "target_to_source"}, {"aggr": "mean"}, {"aggr": "max"}, {"decomposed_layers": 2}],
)
@pytest.mark.with_torch_sparse
def test_message_passing_options(twins, options):
    (ours, theirs), graph, x = twins(**options), messy_graph(), signal()
    assert_close(ours(x, *graph), theirs(x, *graph))


def test_nodes_on_another_dimension(twins):
    (ours, theirs), graph, x = twins(), messy_graph(), signal(3)
    ours.node_dim = 0
    assert_close(ours(x.transpose(0, 1), *graph).transpose(0, 1), theirs(x, *graph))


def test_default_route_skips_propagate(twins, monkeypatch):
    monkeypatch.setattr(pyg.MessagePassing, "_check_input", None)
    (ours, _), graph = twins(), messy_graph()
    assert ours(signal(), *graph).isfinite().all()


@pytest.mark.parametrize(
    ("twins", "backend"),
    [
        *itertools.product(KINDS, ["auto", "portable"]),
        ("lightgcn", "triton"),
        ("cheb-rw", "triton"),
    ],
    indirect=True,
)
def test_second_derivatives(twins, backend):
    (conv, _), (edges, weight), x = twins(), connected_graph(), signal()
    weight.requires_grad_()
    for function, inputs in [
        (lambda x: conv(x, edges, weight.detach()), (x,)),
        (lambda x, w: conv(x, edges, w), (x, weight)),
    ]:
        assert gradcheck(function, inputs, fast_mode=True)
        assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("fuse", [True, False])
def test_gradients_are_finite_at_zero_degree(twins, fuse):
    (conv, _), x = twins(), signal()
    conv.fuse, weight = fuse, torch.tensor([1.0, 0.0, 2.0], requires_grad=True)
    out = conv(x, torch.tensor([[0, 2, 4], [1, 3, 0]]), weight)
    (first,) = torch.autograd.grad(out.square().sum(), weight, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), weight)
    assert torch.cat([first, second]).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(twins, dtype):
    (ours, theirs), graph, x = twins(dtype), messy_graph(), signal(dtype=dtype)
    out, expected = ours(x, *graph), theirs.double()(x.double(), *graph)
    assert out.dtype == dtype
    assert_close(out.double(), expected, atol=0.02 * expected.abs().max().item(), rtol=0)
    out.sum().backward()
    assert x.grad.dtype == dtype


def test_autocast(twins):
    (ours, theirs), graph = twins(torch.float32), messy_graph(dtype=torch.float32)
    x = signal(dtype=torch.float32)
    with torch.autocast("cpu"):
        out, expected = ours(x, *graph), theirs(x, *graph)
    assert_close(with_gradients(out, x), with_gradients(expected, x), atol=0.1, rtol=0.03)


@pytest.mark.with_torch_sparse
def test_torchscript(twins):
    (ours, theirs), (edges, weight), x = twins(), messy_graph(), signal()
    ours(x, edges, weight)
    scripted = torch.jit.script(ours)
    for name in set(FORMATS) - {"operator", "EdgeIndex"}:
        assert_close(scripted(x, *as_format(name, edges, weight, 12)), theirs(x, edges, weight))
    with pytest.raises(torch.jit.Error, match="index 12"):
        scripted(x, torch.tensor([[0], [12]]))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_tracers_see_the_work(twins):
    (ours, theirs), graph, other, x = twins(), messy_graph(), messy_graph(seed=1), signal()
    traced = torch.jit.trace(ours, (signal(), *other))
    assert_close(traced(x, *graph), theirs(x, *graph))
    assert_close(torch.compile(ours, backend="eager")(x, *graph), theirs(x, *graph))
    stacked = signal(3)
    assert_close(torch.func.vmap(lambda x: ours(x, *graph))(stacked), theirs(stacked, *graph))


def test_forward_mode(twins):
    (edges, weight), x = connected_graph(), signal()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(weight, torch.randn_like(weight))
        assert_close(*(forward_ad.unpack_dual(conv(x, edges, dual)).tangent for conv in twins()))


@pytest.mark.parametrize("name", FORMATS)
def test_sequential(twins, name):
    (ours, theirs), graph, x = twins(), messy_graph(), signal()
    model = pyg.Sequential("x, e, w", [(ours, "x, e, w -> x"), torch.nn.ReLU()])
    assert_close(model(x, *as_format(name, *graph, 12)), theirs(x, *graph).relu())


def test_hetero_conv_and_to_hetero(twins):
    (ours, theirs), (edges, _), x = twins(), messy_graph(), signal()
    relation = ("a", "to", "a")
    assert_close(
        pyg.HeteroConv({relation: ours})({"a": x}, {relation: edges})["a"], theirs(x, edges)
    )

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = ours

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    model = pyg.to_hetero(Model(), (["a"], [relation]))
    theirs.load_state_dict(model.conv["a__to__a"].state_dict())
    assert_close(model({"a": x}, {relation: edges})["a"], theirs(x, edges))


def test_gnn_explainer(twins):
    (edges, _), x = messy_graph(), torch.randn(12, 4)
    masks = []
    for conv in twins(torch.float32):
        torch.manual_seed(0)
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(conv, GNNExplainer(epochs=5), "model", config, "attributes", "object")
        masks.append(explainer(x, edges, index=0).edge_mask)
    assert masks[0].any()
    assert_close(*masks)


def test_a_subclass_obeys_masks_and_keeps_its_own_steps(twins):
    (ours, theirs), graph, x = twins(), messy_graph(), signal()

    class Plain(type(ours)):
        pass

    class Doubling(type(ours)):
        def update(self, inputs):
            return 2 * inputs

    for subclass in (Plain, Doubling):
        subclass.__name__ += type(ours).__name__  # PyG keeps generated code by class name.

    args = (
        (ours.normalize,)
        if isinstance(ours, LightGCNConv)
        else (4, ours.out_channels, len(ours.lins), ours.normalization)
    )
    plain, doubling = Plain(*args).double(), Doubling(*args).double()
    plain.load_state_dict(ours.state_dict()), doubling.load_state_dict(ours.state_dict())
    mask = torch.rand(graph[0].size(1))
    for conv in (plain, theirs):
        set_masks(conv, mask, graph[0])
    assert_close(plain(x, *graph), theirs(x, *graph))
    clear_masks(theirs)
    theirs.register_aggregate_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(doubling(x, *graph), theirs(x, *graph))


@pytest.mark.parametrize("step", ["message", "aggregate", "propagate"])
def test_hooks(twins, step):
    graph, x, outs = messy_graph(), signal(), []
    for conv in twins():
        getattr(conv, f"register_{step}_forward_hook")(lambda module, inputs, out: out + 1)
        outs.append(conv(x, *graph))
    assert_close(*outs)


def test_no_nodes(twins, backend):
    (conv, _), x = twins(), torch.empty(0, 4).double().requires_grad_()
    out = conv(x, NO_EDGES)
    out.sum().backward()
    assert out.shape == (0, getattr(conv, "out_channels", 4))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float64, torch.float16, torch.bool])
def test_weights_take_the_features_dtype(twins, dtype):
    (conv, _), x, weight = (
        twins(torch.float32),
        torch.randn(3, 4),
        torch.tensor([1, 1, 3, 3]).to(dtype),
    )
    assert_close(conv(x, P3, weight), conv(x, P3, weight.float()))
    assert_close(conv(x, P3, weight[:, None]), conv(x, P3, weight.float()))


def unchecked_csr(offsets, columns):
    return torch.sparse_csr_tensor(offsets, columns, [1.0, 1.0], (3, 3), check_invariants=False)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("kind", [LightGCNConv, lambda: ChebConv(1, 1, 2)])
@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((X3, P3, torch.tensor([-1.0, -1, 2, 2])), ValueError, "Node 0"),
        ((X3, P3, torch.tensor([1, 1, torch.nan, 2])), ValueError, r"Edge 2 \(1 -> 2\)"),
        ((X3, P3, torch.tensor([1, -torch.inf, 1, 2])), ValueError, "Edge 1"),
        ((X3, P3, torch.full((4,), 3e38)), ValueError, "node 1"),
        ((X3, P3, torch.ones(3)), ValueError, "each of the 4 edges"),
        ((X3, P3, torch.ones(4, 2)), ValueError, "each of the 4 edges"),
        ((X3, P3, [1, 1, 1, 1]), TypeError, "edge_weight"),
        ((X3, torch.eye(3).to_sparse(), torch.ones(3)), ValueError, "own weights"),
        ((X3, P3 - 1), IndexError, "index -1.* 3 nodes"),
        ((X3, P3 + 1), IndexError, "index 3.* 3 nodes"),
        ((X3, P3 + 2**32), IndexError, "index 4294967298"),
        ((X3, unchecked_csr([0, 1, 2, 2], [1, 7])), IndexError, "index 7"),
        ((X3, unchecked_csr([0, 9, 1, 2], [1, 0])), ValueError, "offsets"),
        ((X3, torch.eye(4).to_sparse()), ValueError, "4 nodes where 3"),
        ((X3, P3.float()), ValueError, "integers"),
        ((X3, P3.t()), ValueError, r"\[2, E\]"),
        ((X3, P3.numpy()), TypeError, "ndarray"),
        ((X3.flatten(), P3), ValueError, "N, F"),
        ((X3.long(), P3), TypeError, "floating"),
    ],
)
def test_bad_input(kind, fuse, args, error, message):
    conv = kind()
    conv.fuse = fuse
    expected = conv(X3, P3)
    with pytest.raises(error, match=message):
        conv(*args)
    assert_close(conv(X3, P3), expected)


def test_tensors_whose_memory_is_not_their_value(twins):
    (ours, theirs), graph, x = (
        twins(torch.float32),
        messy_graph(dtype=torch.float32),
        torch.randn(12, 4),
    )
    negated = torch.complex(x, x).conj().imag
    assert_close(ours(negated, *graph), theirs(-x, *graph))
    ours(x.requires_grad_(), *graph).sgn().sum().backward()  # Its gradient is a lazy zero.
    assert not x.grad.any()


@pytest.mark.with_torch_sparse
def test_scripted_layers_are_saved_and_loaded(twins, tmp_path):
    (ours, theirs), graph, x = twins(), messy_graph(), signal()
    torch.jit.script(ours).save(tmp_path / "layer.pt")
    assert_close(torch.jit.load(tmp_path / "layer.pt")(x, *graph), theirs(x, *graph))


def test_an_edge_index_that_guessed_its_size(twins):
    (ours, theirs), x = twins(), signal()[:3]
    edges = EdgeIndex(torch.tensor([[0, 1, 2, 2], [1, 0, 0, 1]]))
    edges.get_sparse_size()
    out = ours(x, edges)
    assert_close(out, theirs(x, edges.as_tensor())[: len(out)])
