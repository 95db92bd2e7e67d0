"""Each private API in `_compat`. A failure here names what torch, PyG or Numba has changed."""

import ast
import importlib.util
from pathlib import Path

import numba
import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_spectral import _compat, nn
from pyg_spectral.nn import ChebConv
from tests.reference import P3, X3


def test_torch_are_functorch_transforms_active():
    seen = []
    torch.func.vmap(lambda x: seen.append(_compat.is_transformed()) or x)(X3)
    assert (seen, _compat.is_transformed()) == ([True], False)


def test_torch_forward_ad_current_level():
    with forward_ad.dual_level():
        assert _compat.is_transformed()
    assert not _compat.is_transformed()


def test_torch_has_storage():
    x, seen = torch.ones(2, requires_grad=True), []
    out = 2 * x
    out.register_hook(lambda grad: seen.append(_compat.has_storage(grad)))
    torch.autograd.grad(out, x, torch.eye(2), is_grads_batched=True, retain_graph=True)
    torch.autograd.grad(out, x, torch.ones(2))
    assert seen == [False, True]


def test_torch_assert_async():
    assert _compat._assert_async is torch._assert_async
    with pytest.raises(RuntimeError, match="the cause"):
        _compat.assert_async(torch.tensor(False), "the cause")


def test_torch_check():
    assert _compat.assume is torch._check


def test_torch_pytree_tree_map_only():
    assert _compat.map_leaves(int, str, {"a": [(1, 2.0)]}) == {"a": [("1", 2.0)]}


def test_torch_orig_mod():
    module = torch.nn.ReLU()
    assert _compat.uncompiled(torch.compile(module, backend="eager")) is module
    assert _compat.uncompiled(module) is module


def test_torch_tensor_version():
    x = torch.ones(2)
    before = _compat.version_counter(x)
    assert _compat.version_counter(x) == before
    assert _compat.version_counter(x.add_(1)) != before


def test_torch_uncoalesced_indices_and_values():
    matrix = torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 2.0])
    assert [t.tolist() for t in _compat.uncoalesced(matrix)] == [[[0, 0], [1, 1]], [1, 2]]


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
def test_torch_module_hooks(kind):
    module = torch.nn.ReLU()
    assert not _compat.has_hooks(module)
    getattr(module, f"register_{kind}_hook")(print)
    assert _compat.has_hooks(module)


@pytest.mark.parametrize("name", ["_apply", "_load_from_state_dict"])
def test_torch_module_methods_that_we_override(name):
    calls = []

    def method(self, *args, **kwargs):
        calls.append(name)
        return getattr(torch.nn.Module, name)(self, *args, **kwargs)

    type("Watched", (torch.nn.Module,), {name: method})().double().load_state_dict({})
    assert calls == [name]


@pytest.mark.parametrize("when", ["forward_pre", "forward"])
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate"])
def test_pyg_message_passing_hooks(step, when):
    layer = pyg.LGConv()
    assert not _compat.has_hooks(layer, _compat.MESSAGE_HOOKS)
    getattr(layer, f"register_{step}_{when}_hook")(print)
    assert _compat.has_hooks(layer, _compat.MESSAGE_HOOKS)


def test_pyg_edge_mask_loop_mask_and_apply_sigmoid():
    layer = pyg.LGConv()
    assert _compat.explainer_mask(layer) is None
    set_masks(layer, torch.tensor([9.0, 0.0]), torch.tensor([[0, 0], [0, 1]]))
    assert _compat.explainer_mask(layer).tolist() == [0.5]


def test_pyg_batch_slice_dict_and_inc_dict():
    batch = Batch.from_data_list([Data(x=X3), Data(x=X3)])
    batch.edge_index = torch.cat([P3, P3[:, :2] + 3], dim=1)
    _compat.record_slices(batch, edge_index=(torch.tensor([4, 2]), torch.tensor([0, 3])))
    assert_close(batch[1].edge_index, P3[:, :2])


def test_numba_nrt_option():
    assert _compat.WITHOUT_REFERENCE_COUNTS == {"_nrt": False}


def test_numba_function_cache():
    calls = []

    class Files:
        def __init__(self, files):
            assert all(hasattr(files, name) for name in ("load", "save", "flush"))

        def load(self, key):
            calls.append("load")

        def save(self, key, code):
            calls.append("save")

    kernel = numba.njit(lambda: 1)
    _compat.cache_through(kernel, Files)
    assert (kernel(), calls) == (1, ["load", "save"])


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_has_storage"),
        (torch, "_assert_async"),
        (torch, "_check"),
        (forward_ad, "_current_level"),
    ],
)
def test_a_missing_api_is_named_and_replaced(owner, name, monkeypatch):
    spec = importlib.util.spec_from_file_location("compat", _compat.__file__)
    compat = importlib.util.module_from_spec(spec)
    monkeypatch.delattr(owner, name)
    with pytest.warns(UserWarning, match=name):
        spec.loader.exec_module(compat)
    assert (compat.is_transformed(), compat.has_storage(X3)) == (False, True)
    compat.assert_async(torch.tensor(True), ""), compat.assume(True)


def test_a_layer_that_cannot_see_its_hooks_runs_and_says_so(monkeypatch):
    conv = ChebConv(1, 2, 3)
    expected = conv(X3, P3)
    monkeypatch.setattr("pyg_spectral.nn.base.MESSAGE_HOOKS", ("_renamed_hooks",))
    with pytest.warns(UserWarning, match="_renamed_hooks.*PyG's speed"):
        assert_close(conv(X3, P3), expected)


def test_no_other_module_uses_a_private_name_that_the_package_does_not_define():
    trees = {p: ast.parse(p.read_text()) for p in Path(_compat.__file__).parent.rglob("*.py")}
    del trees[Path(_compat.__file__)]
    own, used = {"_replace", "_fields"}, set()  # Those two are public in a named tuple.
    for path, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                own.add(node.name)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                own.add(getattr(node, "attr", None) or node.id)
            elif isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]:
                used.add((path.name, node.attr))
            elif isinstance(node, ast.ImportFrom) and not node.module.startswith("pyg_spectral"):
                names = *node.module.split("."), *(alias.name for alias in node.names)
                used |= {(path.name, name) for name in names if name[0] == "_" != name[1]}
    assert {(file, name) for file, name in used if name not in own} == set()


def test_pyg_orig_propagate_and_jinja_propagate():
    layer = nn.GCNConv(1, 1)
    for layer.explain in (True, False):
        assert layer.propagate.__func__ is nn.GCNConv.propagate


def test_pyg_cached_edge_index_cached_x_and_cached_h():
    gcn, others = pyg.GCNConv(1, 1, cached=True), (pyg.SGConv(1, 1), pyg.SSGConv(1, 1, 0.1))
    assert _compat.cached_graph(gcn, is_tensor=True) is None
    gcn(X3, P3)
    assert _compat.cached_graph(gcn, is_tensor=True)[0].size(1) == 7
    for layer in others:
        assert not _compat.caches_features(layer)
        layer.cached = True
        layer(X3, P3)
        layer.cached = False
        assert _compat.caches_features(layer)


@pytest.mark.parametrize("reentrant", [False, True])
def test_torch_current_graph_task_id_and_saved_tensors_hooks(reentrant):
    seen, x = [], torch.ones(2, requires_grad=True)

    def block(x):
        seen.append(_compat.may_be_checkpointed())
        return x.sin()

    block(torch.utils.checkpoint.checkpoint(block, x, use_reentrant=reentrant)).sum().backward()
    assert seen == [True, False, True]


def test_torch_len_torch_dispatch_stack():
    seen = []
    make_fx(lambda x: seen.append(_compat.is_in_make_fx()) or x)(X3)
    assert (seen, _compat.is_in_make_fx()) == ([True], False)


def test_torch_global_module_hooks():
    module = torch.nn.ReLU()
    with torch.nn.modules.module.register_module_forward_hook(print):
        assert _compat.must_be_called(module)
    assert not _compat.must_be_called(module)
