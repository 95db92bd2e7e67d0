"""`torch.compile`, `torch.export`, `torch.func`, and the operators beneath them."""

import gc
import weakref

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_undirected

from pyg_spectral import GraphOperator
from pyg_spectral.graph import cache
from pyg_spectral.nn import ChebConv, ChebNet, LanczosConv, LightGCN, LightGCNConv
from pyg_spectral.ops import filters
from pyg_spectral.recommend import triple_loss
from pyg_spectral.transforms import Coarsen
from pyg_spectral.utils import grid_graph, spectral_filter
from tests.cases import CASES, case, leaves
from tests.reference import FORMATS, P3, UI, X3, as_format, messy_graph, with_gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def assert_same(traced, model, *args):
    results = (with_gradients(run(*args), *leaves(model, args)) for run in (traced, model))
    assert_close(*results)


def assert_compiles_once(model, inputs, compiler):
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    for index, args in enumerate(inputs):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(compiled, model, *args)


@pytest.mark.parametrize("name", CASES)
def test_one_whole_graph_serves_all_sizes(name):
    model, inputs = case(name)
    assert_compiles_once(model, map(inputs, (19, 23, 37)), "aot_eager")


@pytest.mark.parametrize("name", ["cheb-learned", "poly", "lightgcn-few", "chebnet"])
def test_inductor(name):
    model, inputs = case(name)
    assert_compiles_once(model, map(inputs, (19, 23)), "inductor")


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_batches_of_different_graphs(compiler):
    def batch(*sides):
        graphs = (Data(torch.randn(n * n, 2).double(), grid_graph(n)[0]) for n in sides)
        return (Batch.from_data_list(list(map(Coarsen(2), graphs))),)

    model = ChebNet(None, 2, 3, channels=(3, 4), K=3, pool_sizes=2).double().eval()
    assert_compiles_once(model, [batch(5, 6, 7, 5, 6), batch(4, 8, 5, 7, 9, 4)], compiler)


@pytest.mark.parametrize("directed", [False, True])
def test_the_eigenbasis_plan(directed, monkeypatch):
    monkeypatch.setattr(filters, "_eigenbasis_pays", lambda *_: True)
    conv, x = ChebConv(3, 5, 6).double(), torch.randn(2, 4, 12, 3).double().requires_grad_()
    graph = messy_graph() if directed else to_undirected(*messy_graph())
    assert_same(torch.compile(conv, fullgraph=True, backend="aot_eager"), conv, x, *graph)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    conv, x = ChebConv(3, 5, 3).double(), torch.randn(12, 3).double().requires_grad_()
    is_whole = name in ("edge_index", "int32", "EdgeIndex", "operator")
    compiled = torch.compile(conv, fullgraph=is_whole, backend="aot_eager")
    assert_same(compiled, conv, x, *as_format(name, *messy_graph(), 12))


def test_compiled_code_checks_its_input_and_sees_edits():
    conv, edges = LightGCNConv(), P3.clone()
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    compiled(X3, edges)
    edges.numpy()[0, 0] = 2
    assert_close(compiled(X3, edges), conv(X3, edges))
    with pytest.raises(IndexError, match="index 3"):
        compiled(X3, P3 + 1)
    with pytest.raises(ValueError, match="Edge 2"):
        compiled(X3, P3, torch.tensor([1, 1, torch.nan, 1]))
    model = torch.compile(LightGCN(5, 2, 1), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="one direction"):
        model(UI[:, :4], UI)
    with pytest.raises(IndexError, match="index -1"):
        model(UI, UI - 1)
    with pytest.raises(ValueError, match="undirected"):
        torch.compile(LanczosConv(1, 1, 2), fullgraph=True, backend="aot_eager")(X3, P3[:, :3])
    with pytest.raises(IndexError, match="index 3"):
        torch.compile(lambda edges: GraphOperator(edges, None, 3), backend="aot_eager")(P3 + 1)


def test_a_graph_is_prepared_once_and_ends_with_its_layer(monkeypatch):
    made, build = [], cache._Entry.__init__

    def counted(entry, *args):
        made.append(weakref.ref(entry))
        build(entry, *args)

    monkeypatch.setattr(cache._Entry, "__init__", counted)
    conv, x = LightGCNConv(), torch.randn(12, 2, requires_grad=True)
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    for graph in (messy_graph(seed=7), messy_graph(seed=7), [GraphOperator(*messy_graph(), 12)]):
        compiled(x, *graph).sum().backward()
    assert len(made) == 1
    del conv, compiled
    torch.compiler.reset()
    gc.collect()
    assert made[0]() is None


def test_a_training_loss_with_edge_dropout():
    model, nodes = LightGCN(5, 2, 2, dropout=0.5), torch.tensor([[0, 1], [2, 4], [4, 2]])
    results = []
    for loss in (triple_loss, torch.compile(triple_loss, fullgraph=True, backend="aot_eager")):
        model.eval()
        results.append(with_gradients(loss(model, UI, *nodes, 0.1), model.embedding.weight))
        model.train()
        assert len({loss(model, UI, *nodes, 0.1).item() for _ in range(9)}) > 1
    assert_close(*results)


def test_spectral_filter_runs_between_compiled_parts():
    def smooth(x):
        return spectral_filter(2 * x, P3, torch.cos).relu()

    assert_close(torch.compile(smooth, backend="aot_eager")(X3), smooth(X3))
    with pytest.raises(RuntimeError, match="use PolyConv"):
        torch.func.vmap(smooth)(X3[None])


@pytest.mark.parametrize("name", [n for n in CASES if n not in ("ngcf-conv", "cheb-narrowing")])
def test_export_with_changing_sizes(name, tmp_path):
    model, inputs = case(name)
    args = inputs(19)
    auto = torch.export.Dim.AUTO
    shapes = torch.utils._pytree.tree_map(lambda t: dict.fromkeys(range(t.dim()), auto), args)
    torch.export.save(torch.export.export(model, args, dynamic_shapes=shapes), tmp_path / "m.pt2")
    args = inputs(23)
    assert_close(torch.export.load(tmp_path / "m.pt2").module()(*args), model(*args))


def test_an_exported_program_gives_right_gradients_or_none():
    model, inputs = case("lightgcn-alpha")
    with torch.no_grad():
        program = torch.export.export(model, args := inputs(12)).module()
    assert_same(program, model, *args)
    program = torch.export.export(LightGCNConv(), (X3, P3, torch.ones(4))).module()
    with pytest.raises(RuntimeError, match="constant weights"):
        program(X3, P3, torch.ones(4, requires_grad=True)).sum().backward()
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jvp(lambda x: program(x, P3, torch.ones(4)), (X3,), (X3,))


def test_export_of_a_model_that_holds_an_operator():
    class Fixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.graph = ChebConv(1, 2, 3), GraphOperator(P3, torch.rand(4))

        def forward(self, x):
            return self.conv(x, self.graph)

    model = Fixed()
    assert_close(torch.export.export(model, (X3,)).module()(2 * X3), model(2 * X3))


@pytest.mark.parametrize("name", CASES)
def test_func_grad_and_vmap_over_an_ensemble(name):
    model, inputs = case(name)
    args, parameters = inputs(12), dict(model.named_parameters())
    first = args[0] if name != "bipartite" else args[0][0]
    varies = getattr(first, "requires_grad", False)

    def loss(parameters, scale):
        scaled = first * scale if varies else first
        own = (scaled if name != "bipartite" else (scaled, args[0][1]), *args[1:])
        return (torch.func.functional_call(model, parameters, own) * scale).sin().sum()

    members = {key: torch.stack([p, 0.5 * p]).detach() for key, p in parameters.items()}
    scales = torch.tensor([1.0, 2.0], dtype=torch.float64)
    found, by_scale = torch.func.vmap(torch.func.grad(loss, (0, 1)))(members, scales)
    for index in range(2):
        own = {key: p[index].requires_grad_() for key, p in members.items()}
        scale = scales[index].requires_grad_()
        expected = torch.autograd.grad(loss(own, scale), [scale, *own.values()])
        assert_close([by_scale[index], *(g[index] for g in found.values())], expected)


def test_func_over_weights_and_graphs():
    conv, x, (edges, weight) = (
        ChebConv(2, 3, 3).double(),
        torch.randn(12, 2).double(),
        messy_graph(),
    )

    def loss(weight, edges=edges):
        return conv(x, edges, weight).sin().sum()

    assert_close(torch.func.hessian(loss)(weight), torch.autograd.functional.hessian(loss, weight))
    twice_forward = torch.func.jacfwd(torch.func.jacfwd(loss))
    assert_close(twice_forward(weight), torch.func.hessian(loss)(weight))
    weights, graphs = torch.stack([weight, weight**2]), torch.stack([edges, edges.flip(0)])
    assert_close(torch.func.vmap(loss)(weights, graphs), torch.stack([*map(loss, weights, graphs)]))
    compiled = torch.compile(torch.func.grad(loss), backend="aot_eager")
    assert_close(compiled(weight), torch.func.grad(loss)(weight))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "pyg_spectral":
            self.calls.setdefault(operator, args)
        return operator(*args, **kwargs or {})


def test_every_operator_passes_opcheck(monkeypatch):
    """The operators get the arguments that exported models pass them, forward and backward."""
    recorder = Recorder()

    def record(model, args):
        program = torch.export.export(model, args).module()
        with recorder:
            program(*args).sum().backward()

    for name in ("cheb-widening", "cheb-learned", "poly", "lightgcn-few", "lightgcn-many"):
        model, inputs = case(name)
        record(model, inputs(12))
    monkeypatch.setattr(filters, "_eigenbasis_pays", lambda *_: True)
    record(case("chebnet")[0].float(), (torch.randn(3, 16, 1),))
    recorder.calls[torch.ops.pyg_spectral.dense_product.default] = torch.randn(2, 9, 9).unbind()

    assert {call.name().split("::")[1] for call in recorder.calls} == set(torch.ops.pyg_spectral)
    for operator, args in recorder.calls.items():
        names = [argument.name for argument in operator._schema.arguments]
        signals = (
            () if "gradients" in operator.name() else ("x", "terms", "left", "right", "values")
        )
        args = [
            arg.detach().requires_grad_(name in signals) if torch.is_tensor(arg) else arg
            for name, arg in zip(names, args, strict=False)  # torch leaves out defaults.
        ]
        torch.library.opcheck(operator, args)
