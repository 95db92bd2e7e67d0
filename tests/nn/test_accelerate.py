"""One suite for every class that `accelerate` covers: it must never change PyG's result."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from pyg_spectral import GraphOperator, accelerate, acceleration_report, nn
from pyg_spectral.graph import SparseMatrix
from pyg_spectral.nn import acceleration
from tests.pyg_layers import FAMILY, LAYERS, N, corrected, labels, twins, unweighted
from tests.reference import FORMATS, as_format, messy_graph

each_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture(autouse=True)
def _no_input_is_too_small(monkeypatch):
    monkeypatch.setattr("pyg_spectral.nn.fast._FEW_MESSAGES", 0)


@pytest.fixture
def products(monkeypatch):
    calls, step = [], SparseMatrix.step
    monkeypatch.setattr(SparseMatrix, "step", lambda *a, **k: calls.append(1) or step(*a, **k))
    return calls


def graph(seed=0, dtype=torch.float64):
    """Directed and weighted, with duplicate edges and loops, and no zero degree."""
    edges, weight = messy_graph(N, 50, seed, dtype)
    ring = torch.stack([torch.arange(N), torch.arange(N).roll(1)])
    edges = torch.cat([edges, ring, edges[:, -1:]], dim=1)
    return edges, torch.cat([weight, torch.linspace(0.2, 1, N + 1, dtype=dtype)])


def results(layer, call, x, graph, weight):
    out = call(layer, x, graph, weight)
    leaves = [t for t in (x, weight, *layer.parameters()) if t is not None and t.requires_grad]
    if not out.requires_grad:
        return [out]
    return [out, *torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)]


def assert_same(ours, theirs, call, *inputs, **tolerance):
    """Wherever PyG gives numbers, so must we; and they are PyG's."""
    try:
        expected = results(theirs, call, *inputs)
    except (
        RuntimeError,
        ValueError,
        TypeError,
        AssertionError,
        AttributeError,
        NotImplementedError,
    ):
        return False
    assert_close(results(ours, call, *inputs), expected, **tolerance)
    return True


def signal(*leading, dtype=torch.float64):
    return torch.randn(*leading, N, 4, dtype=dtype, requires_grad=True)


def test_the_suite_covers_every_class():
    covered = {kind.__name__ for kind in acceleration._FASTER} - {"Linear", "Dropout"}
    assert covered | {"CorrectAndSmooth"} == {kind for kind, *_ in LAYERS.values()}


@each_layer
@pytest.mark.parametrize("weights", ["none", "fixed", "learned"])
def test_outputs_and_gradients_on_changing_graphs(name, weights, products):
    ours, theirs, call = twins(name)
    for seed in (0, 0, 1):
        edges, weight = graph(seed)
        learns = weights == "learned" and "cached" not in name
        weight = None if weights == "none" else weight.requires_grad_(learns)
        assert assert_same(ours, theirs, call, signal(), edges, weight)
    assert products


@each_layer
@pytest.mark.parametrize(
    "form", [form for form in FORMATS if form not in ("edge_index", "operator", "int32")]
)
def test_formats(name, form):
    for weight in (graph(dtype=torch.float32)[1], None):
        ours, theirs, call = twins(name, torch.float32)
        for _ in range(2):
            inputs = signal(dtype=torch.float32), *as_format(form, graph()[0], weight, N)
            is_compared = assert_same(ours, theirs, call, *inputs, atol=1e-3, rtol=1e-3)
            assert is_compared or (name, form) not in (
                ("GCNConv", "csr"),
                ("SAGEConv", "EdgeIndex"),
            )


@pytest.mark.parametrize("name", ["GCNConv", "APPNP", "ChebConv", "LightGCN", "SAGEConv"])
def test_int32_indices_mean_the_same_as_int64(name):
    # PyG itself is no reference here: torch 2.13's `scatter_add` has wrong gradients for int32.
    (ours, theirs, call), (edges, weight), x = twins(name), graph(), signal()
    expected = results(theirs, call, x, edges, weight)
    assert_close(results(ours, call, x, edges.int(), weight), expected)


@pytest.mark.parametrize("name", [*FAMILY, "ChebConv", "LGConv", "SAGEConv", "GraphConv"])
def test_a_graph_operator_means_its_edges(name):
    (ours, theirs, call), (edges, weight), x = twins(name), graph(), signal()
    weight = None if call is unweighted else weight
    assert_close(call(ours, x, GraphOperator(edges, weight), None), call(theirs, x, edges, weight))


@pytest.mark.parametrize("name", [n for n in LAYERS if LAYERS[n][3] not in (labels, corrected)])
@pytest.mark.parametrize(
    "options",
    [{"flow": "target_to_source"}, {"aggr": "mean"}, {"aggr": "max"}, {"decomposed_layers": 2}],
)
def test_message_passing_options(name, options):
    if "aggr" in options and name in ("WLConvContinuous", "SAGEConv-options"):
        pytest.skip("its aggregation is fixed")
    assert_same(*twins(name, **options), signal(), *graph())


@each_layer
def test_unusual_inputs(name):
    edges, weight = graph()
    inputs = [
        (signal(2, 3), edges, weight),
        (signal(), edges, weight.float()),
        (signal(), edges[:, :0], None),
        (signal().t().contiguous().t(), edges, weight[:, None]),
        (signal(), edges, weight[:1]),
        (signal(), edges[:, :9], None),
    ]
    for x, *others in inputs:
        ours, theirs, call = twins(name)
        with torch.no_grad():
            try:
                expected = call(theirs, x, *others)
            except (RuntimeError, ValueError, IndexError):
                continue
            out, is_finite = call(ours, x, *others), expected.isfinite()
        assert_close(out[is_finite], expected[is_finite], atol=1e-5, rtol=1e-5)
        assert out.is_contiguous() or not expected.is_contiguous()


# PyG's own fail on these two.
@pytest.mark.parametrize("name", [n for n in LAYERS if n not in ("MFConv", "ClusterGCNConv")])
def test_bfloat16_and_autocast(name):
    edges, weight = graph(dtype=torch.float32)
    for dtype, casts in ((torch.bfloat16, False), (torch.float32, True)):
        (ours, theirs, call), x = twins(name, dtype), signal(dtype=dtype)
        with torch.autocast("cpu", enabled=casts):
            out, expected = (call(layer, x, edges, weight.to(dtype)) for layer in (ours, theirs))
        assert out.dtype == expected.dtype
        assert (out - expected).float().norm() <= 0.04 * expected.float().norm()


@each_layer
def test_it_stays_the_same_module(name, products):
    _, theirs, call = twins(name)
    model, inputs = copy.deepcopy(theirs), (signal(), *graph())
    parameters = list(model.parameters())
    assert accelerate(accelerate(model)) is model
    assert isinstance(model, type(theirs))
    assert (repr(model), list(model.state_dict())) == (repr(theirs), list(theirs.state_dict()))
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert set(acceleration_report(model).values()) == {"accelerated"}
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    expected = call(theirs, *inputs)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        products.clear()
        assert_close(call(other, *inputs), expected)
        assert products


@each_layer
def test_explainer_masks_and_hooks(name, products):
    (ours, theirs, call), (edges, weight), x = twins(name), graph(), signal()
    mask = torch.rand(edges.size(1), dtype=torch.float64)
    for layer in (ours, theirs):
        set_masks(layer, mask, edges)
    assert_same(ours, theirs, call, x, edges, weight)
    for layer in (ours, theirs):
        clear_masks(layer)
    assert assert_same(ours, theirs, call, x, edges, weight)
    assert products or name == "SGConv-cached"
    for module in (*ours.modules(), *theirs.modules()):
        if isinstance(module, pyg.MessagePassing):
            module.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    assert assert_same(ours, theirs, call, x, edges, weight)


@pytest.mark.parametrize(
    "name", ["GCNConv", "SSGConv", "APPNP", "TAGConv", "ChebConv", "SAGEConv", "LightGCN"]
)
def test_compiling_keeps_the_kernels(name, products):
    torch.compiler.reset()
    ours, theirs, call = twins(name)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    inputs = signal(), *graph()
    assert_close(results(ours, compiled, *inputs), results(theirs, call, *inputs))
    assert products


@pytest.mark.with_torch_sparse
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["GCNConv", "APPNP", "GraphConv"])
def test_torchscript_tracing_and_torch_func(name):
    (ours, theirs, _), (edges, weight), x = twins(name), graph(), signal()
    expected = theirs(x, edges, weight)
    assert_close(torch.jit.script(ours)(x, edges, weight), expected)
    assert_close(torch.jit.trace(ours, (signal(), *graph(1)))(x, edges, weight), expected)
    assert_close(torch.func.vmap(lambda x: ours(x, edges, weight))(x[None])[0], expected)


@pytest.mark.parametrize("name", FAMILY)
def test_the_drop_in_class_is_the_accelerated_one(name, products):
    kind, args, options, call = LAYERS[name]
    layers = []
    for package in (nn, pyg):
        torch.manual_seed(0)
        layers.append(getattr(package, kind)(*args, **options).double())
    assert repr(layers[0]) == repr(layers[1])
    assert assert_same(*layers, call, signal(), *graph())
    assert products


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("name", [*(n for n in FAMILY if "Smooth" not in n), "ChebConv-widening"])
def test_sparse_features(name, layout):
    (ours, theirs, call), inputs = twins(name), graph()
    x = torch.randn(N, 4).double() * (torch.rand(N, 4) < 0.4)
    assert_close(
        results(ours, call, x.to_sparse(layout=layout), *inputs), results(theirs, call, x, *inputs)
    )


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv", "GINConv"])
@pytest.mark.parametrize("form", ["edge_index", "csr"])
def test_bipartite_graphs(name, form, products):
    ours, theirs, _ = twins(name, torch.float32)
    edges = torch.stack([torch.randint(N, (30,)), torch.randint(5, (30,))])
    x, bipartite = torch.randn(N, 4), as_format(form, edges, None, (N, 7))[0]
    for pair, size in (((x, torch.randn(7, 4)), None), ((x, None), (N, 7))):
        assert_close(ours(pair, bipartite, size=size), theirs(pair, bipartite, size=size))
    assert len(products) == 2


def test_where_our_own_layers_differ_it_follows_pyg():
    edges, weight = graph()
    both = torch.cat([edges, edges + N], 1), torch.cat([weight, 9 * weight])
    x, batch = torch.randn(2 * N, 4).double(), torch.arange(2).repeat_interleave(N)
    ours, theirs, _ = twins("ChebConv-widening")
    for bound in (None, -3.0, torch.tensor([20.0, 200.0]).double()):
        assert_close(ours(x, *both, batch, bound), theirs(x, *both, batch, bound))
    normalised = (
        torch.tensor([[0, 0, 1, 2, 3, 3], [2, 3, 3, 0, 0, 1]]),
        torch.tensor([0.5**0.5, 0.5, 0.5**0.5, 0.5**0.5, 0.5, 0.5**0.5]),
    )
    assert_close(accelerate(pyg.LGConv())(x, *normalised), pyg.LGConv()(x, *normalised))
    ours, theirs, _ = twins("LightGCN")
    one_way, pairs = torch.tensor([[0, 1], [5, 6]]), torch.tensor([[0, -1], [5, 6]])
    assert_close(ours(one_way, pairs), theirs(one_way, pairs))
    assert_close(ours.recommend(edges, k=3), theirs.recommend(edges, k=3))


def test_what_it_does_not_recognise_is_left_alone():
    class Squaring(pyg.GCNConv):
        def message(self, x_j, edge_weight):
            return x_j**2

    class OurSquaring(nn.GCNConv):
        message = Squaring.message

    patched = pyg.GCNConv(4, 4)
    patched.propagate = lambda edge_index, x, edge_weight: x
    model = torch.nn.ModuleList(
        [Squaring(4, 4), OurSquaring(4, 4), pyg.GATConv(4, 4), patched, pyg.SAGEConv(4, 4, "max")]
    )
    model[1].load_state_dict(model[0].state_dict())
    x, edges = torch.randn(N, 4), graph()[0]
    before = [layer(x, edges) for layer in model]
    report = acceleration_report(accelerate(model))
    assert_close([layer(x, edges) for layer in model], before)
    assert_close(before[0], before[1])
    assert [report[str(i)].removeprefix("unchanged: ") for i in range(5)] == [
        "it has its own message",
        "it has its own message",
        "the messages of GATConv are not known to be weighted copies",
        "it has its own propagate",
        "its aggregation is no sum or mean",
    ]
    with pytest.raises(TypeError, match="Module"):
        accelerate(print)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.SAGEConv((-1, -1), 64), pyg.SAGEConv((-1, -1), 64)
        self.dropout, self.head = torch.nn.Dropout(0.5), torch.nn.Linear(64, 32)

    def forward(self, x, edge_index):
        x = self.first(F.dropout(x, 0.25, self.training), edge_index).relu()
        return self.head(self.second(self.dropout(x), edge_index))


@pytest.mark.parametrize("first", ["accelerate", "to_hetero"])
def test_to_hetero(first, products):
    edges = torch.stack([torch.randint(N, (30,)), torch.randint(5, (30,))])
    relations = {("a", "to", "b"): edges, ("b", "from", "a"): edges.flip(0)}
    x, metadata = {"a": torch.randn(N, 4), "b": torch.randn(5, 3)}, (["a", "b"], list(relations))
    theirs = pyg.to_hetero(Net().eval(), metadata).eval()
    if first == "accelerate":
        ours = pyg.to_hetero(accelerate(Net().eval()), metadata).eval()
    else:
        ours = accelerate(copy.deepcopy(theirs))
    expected = theirs(x, relations)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x, relations), expected)
    assert len(products) == 4


def test_a_whole_model_with_dense_layers_and_both_kinds_of_dropout(monkeypatch):
    x, edges = torch.randn(3000, 64, requires_grad=True), torch.randint(3000, (2, 9000))
    theirs = Net().eval()
    theirs(x, edges)
    ours = accelerate(copy.deepcopy(theirs))
    assert assert_same(ours, theirs, unweighted, x, edges, None, atol=1e-3, rtol=1e-3)
    assert acceleration_report(ours)[""] == "accelerated: F.dropout, on large inputs"
    ours = copy.deepcopy(ours).train()
    assert ours(x[:9], edges % 9).shape == (9, 32)
    monkeypatch.setattr(torch._VF, "dropout", None, raising=False)  # Neither kind may reach it.
    outs = [(torch.manual_seed(seed), ours(x, edges))[1] for seed in (1, 1, 2)]
    assert torch.equal(outs[0], outs[1])
    assert not torch.equal(outs[0], outs[2])
    with pytest.raises(ValueError, match="128 channels"):
        ours(x.repeat(1, 2), edges)
    assert not torch.overrides.has_torch_function((x,))


class Scriptable(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout, self.head = (
            pyg.GCNConv(4, 4),
            torch.nn.Dropout(),
            torch.nn.Linear(4, 2),
        )

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.head(self.dropout(self.conv(F.dropout(x, 0.5, self.training), edge_index)))


def test_a_whole_model_compiles_exports_and_scripts():
    model, inputs = Scriptable().eval(), (torch.randn(N, 4), graph()[0])
    expected, model = model(*inputs), accelerate(model)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(*inputs), expected)
    assert_close(torch.export.export(model, inputs).module()(*inputs), expected)
    assert_close(torch.jit.script(model)(*inputs), expected)
