"""An accelerated model under torch's tools, on inputs that are large enough for the kernels."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_spectral import accelerate, acceleration_report
from pyg_spectral.utils import dropout

N = 4200


def inputs():
    return torch.randn(N, 64), torch.randint(N, (2, 18_000))


def twins(model):
    return accelerate(copy.deepcopy(model)), model


class Dropping(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run = run

    def forward(self, x):
        return self.run(lambda x: F.dropout(x, 0.5).sin(), F.dropout(x, 0.0))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("where", ["inside", "around"])
def test_a_checkpoint_recomputes_the_same_mask(where, reentrant):
    def checkpointed(block, x):
        return checkpoint(block, x, use_reentrant=reentrant)

    model = accelerate(Dropping(checkpointed if where == "inside" else lambda block, x: block(x)))
    x = torch.full((N, 64), 0.1, requires_grad=True)
    out = model(x) if where == "inside" else checkpointed(model, x)
    out.sum().backward()
    assert torch.equal(x.grad != 0, out != 0)


def test_ctrl_c_leaves_dropout_to_torch():
    def interrupt(block, x):
        raise KeyboardInterrupt

    x = inputs()[0]
    expected = torch.manual_seed(0) and F.dropout(x)
    with pytest.raises(KeyboardInterrupt):
        accelerate(Dropping(interrupt))(x)
    assert_close(torch.manual_seed(0) and F.dropout(x), expected)
    accelerate(Dropping(lambda block, x: x))(x)
    assert not torch.overrides.has_torch_function((x,))


@pytest.mark.parametrize("width", [16, 64])
@pytest.mark.parametrize(
    "make",
    [
        lambda width: pyg.SGConv(64, width, 2),
        lambda width: pyg.SAGEConv(64, width, root_weight=False),
        lambda width: pyg.MixHopConv(64, width, [1]),
    ],
)
def test_the_input_may_be_edited_where_pyg_allows_it(make, width):
    (x, edges), grads = inputs(), []
    for conv in twins(make(width)):
        hidden = x.clone().requires_grad_() * 2
        hidden[:, :width] += conv(hidden, edges)
        grads.append(torch.autograd.grad(hidden.square().mean(), list(conv.parameters())))
    assert_close(*grads)


def test_a_patched_or_globally_hooked_dense_layer_is_called():
    convs, graph = twins(pyg.GCNConv(64, 16)), inputs()
    with torch.nn.modules.module.register_module_forward_hook(lambda m, args, out: 2 * out):
        assert_close(*(conv(*graph) for conv in convs))
    for conv in convs:
        conv.lin.forward = lambda x, forward=conv.lin.forward: 2 * forward(x)
    assert_close(*(conv(*graph) for conv in convs))


def test_fx_and_make_fx():
    ours, theirs = twins(torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout()))
    x, other = inputs()[0], inputs()[0]
    assert_close(torch.fx.symbolic_trace(ours).eval()(x), theirs.eval()(x))
    assert_close(make_fx(ours.eval())(other)(x), theirs(x))


def test_transformers_keep_their_fused_path():
    layer = accelerate(torch.nn.TransformerEncoderLayer(8, 2))
    assert "self_attn" not in acceleration_report(layer)


def test_a_sparse_input_that_learns_gets_torchs_gradient():
    x = (torch.rand(9, 4) < 0.3).float().to_sparse().requires_grad_()
    assert_close(*(torch.autograd.grad(lin(x).sum(), x) for lin in twins(torch.nn.Linear(4, 2))))


def test_dropout_keeps_the_order_in_memory():
    x = torch.rand(20, 30, 40).permute(1, 2, 0) + 1
    out = dropout(x, 0.5)
    assert out.stride() == F.dropout(x, 0.5).stride()
    assert_close(out[out != 0], 2 * x[out != 0])


@pytest.mark.parametrize("kind", [pyg.SAGEConv, pyg.GraphConv, pyg.ARMAConv, pyg.MixHopConv])
def test_a_small_graph_is_left_to_pyg(kind):
    graph = torch.randn(9, 4), torch.randint(9, (2, 20))
    assert torch.equal(*(conv(*graph) for conv in twins(kind(4, 2))))
