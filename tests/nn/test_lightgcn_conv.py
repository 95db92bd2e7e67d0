import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_spectral.nn import LightGCNConv
from pyg_spectral.utils import bipartite_adjacency
from tests.reference import FORMATS, as_format, dense, dense_lightgcn, messy_graph, with_gradients
from tests.strategies import graphs

PAIRS = torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]])


@given(graph=graphs(), width=st.integers(1, 70), leading=st.sampled_from([(), (3,)]))
def test_formula(backend, graph, width, leading):
    edges, weight, num_nodes = graph
    x = torch.randn(*leading, num_nodes, width).double().requires_grad_()
    out, expected = LightGCNConv()(x, edges, weight), dense_lightgcn(x, dense(*graph))
    assert_close(with_gradients(out, x), with_gradients(expected, x))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", FORMATS)
def test_bipartite(name, fuse):
    weight, users, items = torch.rand(4).double(), torch.randn(2, 5).double(), torch.randn(4, 1)
    conv, backwards = LightGCNConv(), LightGCNConv(flow="target_to_source")
    conv.fuse = backwards.fuse = fuse
    expected = dense_lightgcn(users, dense(PAIRS, weight, (2, 4)), bipartite=True)
    graph = as_format(name, PAIRS, weight, (2, 4))
    assert_close(conv((users, items), *graph), expected)
    assert_close(
        backwards((items, users), *as_format(name, PAIRS.flip(0), weight, (4, 2))), expected
    )
    if name not in ("edge_index", "int32"):
        assert_close(conv((users, None), *graph), expected)


@pytest.mark.with_torch_sparse
def test_bipartite_torchscript():
    x = torch.randn(2, 5), torch.randn(3, 5)
    assert_close(torch.jit.script(LightGCNConv())(x, PAIRS), LightGCNConv()(x, PAIRS))


def test_to_hetero_equals_the_block_matrix():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = LightGCNConv()

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    edges = {("user", "likes", "item"): PAIRS, ("item", "rev_likes", "user"): PAIRS.flip(0)}
    x = torch.randn(5, 4)
    expected = LightGCNConv(normalize=False)(x, *bipartite_adjacency(PAIRS))
    for model in (
        pyg.to_hetero(Model(), (["user", "item"], list(edges))),
        pyg.HeteroConv({relation: LightGCNConv() for relation in edges}),
    ):
        out = model({"user": x[:2], "item": x[2:]}, edges)
        assert_close(torch.cat([out["user"], out["item"]]), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("fuse", [True, False])
def test_half_types_accumulate_in_float32(dtype, fuse):
    conv, edges = LightGCNConv(normalize=False), torch.zeros(2, 4096, dtype=torch.long)
    conv.fuse = fuse
    assert conv(torch.ones(1, 1, dtype=dtype), edges).item() == 4096


def test_complex_signals():
    (edges, weight), x = (
        messy_graph(),
        torch.randn(12, 3, dtype=torch.complex128, requires_grad=True),
    )
    weight.requires_grad_()
    outs = (kind(normalize=False)(x, edges, weight) for kind in (LightGCNConv, pyg.LGConv))
    assert_close(*(with_gradients(out, x, weight) for out in outs))


@pytest.mark.parametrize("name", sorted({"csr", "SparseTensor"} & set(FORMATS)))
def test_fused_step_hook_sees_a_matrix(name):
    conv, x, (matrix, _) = (
        LightGCNConv(),
        torch.randn(12, 3).double(),
        as_format(name, *messy_graph(), 12),
    )
    expected = conv(x, matrix)
    conv.register_message_and_aggregate_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(conv(x, matrix), 2 * expected)
