import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_spectral.nn import NGCF, LightGCN, NGCFConv
from pyg_spectral.ops.dropout import dropout
from pyg_spectral.recommend import bpr_loss, triple_loss
from pyg_spectral.utils import bipartite_adjacency
from tests.reference import (
    FORMATS,
    UI,
    UI_PAIRS,
    as_format,
    assert_values,
    dense,
    dense_lightgcn,
    messy_graph,
    ui_model,
    with_gradients,
)

N = 60


def twins(layers=3, **options):
    alpha = torch.rand(layers + 1)
    ours, theirs = (
        LightGCN(N, 5, layers, alpha, **options),
        pyg.LightGCN(N, 5, layers, alpha, **options),
    )
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours.double(), theirs.double()


@pytest.mark.parametrize("layers", [0, 1, 2, 3])
@pytest.mark.parametrize("count", [0, 5, 200, None], ids=["none", "few", "most", "edges"])
def test_scores_and_two_derivatives_equal_pygs(backend, layers, count):
    edges, weight = messy_graph(N, 300)
    pairs, results = None if count is None else torch.randint(N, (2, count)), []
    for model in twins(layers):
        table, scores = model.embedding.weight, model(edges, pairs, weight)
        (first,) = torch.autograd.grad(scores.sin().sum(), table, create_graph=True)
        results.append((scores, *with_gradients(first, table)))
    assert_close(*results)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(name):
    (ours, theirs), (edges, weight) = twins(), messy_graph(N, 300)
    graph = as_format(name, edges, weight, N)
    tables = [model.embedding.weight for model in (ours, theirs)]
    expected = with_gradients(theirs.get_embedding(edges, weight), tables[1])
    assert_close(with_gradients(ours.get_embedding(*graph), tables[0]), expected)
    if name == "csr":
        assert_close(ours(graph[0]), theirs(graph[0]))


@pytest.mark.parametrize(
    "options", [{"normalize": False}, {"flow": "target_to_source"}, {"aggr": "mean"}]
)
def test_layer_options(options):
    (edges, weight), pairs = messy_graph(N, 300), torch.randint(N, (2, 4))
    assert_close(
        *(with_gradients(m(edges, pairs, weight), m.embedding.weight) for m in twins(**options))
    )


@pytest.mark.parametrize("learns_weights", [False, True])
def test_learned_alpha_and_edge_weights(learns_weights):
    (edges, weight), pairs = messy_graph(N, 600), torch.randint(N - 1, (2, 4))
    ours, theirs = LightGCN(N, 5, 3, learn_alpha=True).double(), twins()[1]
    theirs.load_state_dict(ours.state_dict())
    theirs.alpha.requires_grad_()
    extra = [weight.requires_grad_()] if learns_weights else []
    assert_close(
        *(
            with_gradients(m(edges, pairs, weight), m.alpha, m.embedding.weight, *extra)
            for m in (ours, theirs)
        )
    )
    assert "alpha" in dict(ours.named_parameters())


def test_pygs_other_methods():
    (ours, theirs), (edges, _) = twins(), messy_graph(N, 300)
    scores, nodes = torch.randn(2, 9).double(), torch.tensor([7, 3, 3, 20])
    for call in (
        lambda m: m.predict_link(edges, prob=True),
        lambda m: m.predict_link(edges),
        lambda m: m(edges, edges[:, :12].view(2, 3, 4)),
        lambda m: m.recommendation_loss(*scores, node_id=[0, 1]),
        lambda m: m.recommendation_loss(*scores, node_id=torch.arange(N) < 5),
        lambda m: m.link_pred_loss(scores[0], scores[1] > 0, reduction="sum"),
        lambda m: m.recommendation_loss(*scores),
        lambda m: m.recommendation_loss(*scores, node_id=nodes, lambda_reg=0.5),
    ):
        assert_close(call(ours), call(theirs))
    options = {"src_index": nodes, "dst_index": torch.arange(10, 40), "k": 4}
    assert_close(
        ours.recommend(edges, exclude_seen=False, **options), theirs.recommend(edges, **options)
    )
    assert repr(ours) == repr(theirs)


def test_masks_hooks_and_subclasses_are_obeyed():
    (edges, _), pairs, models = messy_graph(N, 300), torch.randint(N, (2, 4)), twins()
    for model in models:
        model.convs[1].register_forward_hook(lambda module, inputs, out: out.tanh())
    assert_close(*(model(edges, pairs) for model in models))
    mask = torch.rand(edges.size(1))
    for model in models:
        set_masks(model, mask, edges)
    assert_close(*(model(edges, pairs) for model in models))

    class Unit(LightGCN):
        def get_embedding(self, edge_index, edge_weight=None):
            return F.normalize(super().get_embedding(edge_index, edge_weight))

    assert_close(Unit(N, 5, 2)(edges, pairs[:1].repeat(2, 1)), torch.ones(4))


def test_the_authors_start():
    assert LightGCN(5000, 16, 1).embedding.weight.std().item() == pytest.approx(0.1, rel=0.02)


def test_seen_items_are_not_recommended():
    model, user, items = ui_model(), torch.tensor([0]), torch.tensor([2, 3, 4])
    assert model.recommend(UI, None, user, items, k=2).tolist() == [[4, -1]]
    assert model.recommend(UI, None, user, items, k=2, exclude_seen=False).tolist() == [[2, 3]]
    assert model.recommend(UI, src_index=user, k=3).tolist() == [[1, 4, -1]]


@pytest.mark.parametrize("kind", [LightGCN, NGCF])
def test_one_way_edges_are_refused(kind):
    with pytest.raises(ValueError, match="BipartiteAdjacency"):
        kind(5, 1, 1)(UI[:, :4])
    with pytest.raises(IndexError, match="index 5"):
        kind(5, 1, 1)(UI, torch.tensor([[0], [5]]))


def test_mirrored_embeddings():
    assert_values(ui_model().get_embedding(UI), [3.0178, 1.6036, 2.8536, 2, 0.8536])


def test_both_penalties():
    model, (users, items, unseen) = ui_model(), torch.tensor([[0, 0], [2, 3], [4, 4]])
    zeros, nodes = torch.zeros(2), torch.tensor([0, 2, 3, 4])
    assert_values(model.recommendation_loss(zeros, zeros, None, 1) - bpr_loss(zeros, zeros), [18.5])
    assert_values(model.recommendation_loss(zeros, zeros, nodes, 1) - bpr_loss(zeros, zeros), [18])
    with_penalty, without = (triple_loss(model, UI, users, items, unseen, l2) for l2 in (1, 0))
    assert_values(with_penalty - without, [9.5])


@pytest.mark.parametrize(("count", "negatives"), [(3, 1), (3, 2), (90, 3)])
def test_the_fast_steps_loss_and_gradient_equal_the_plain_formulas(backend, count, negatives):
    edges, _ = bipartite_adjacency(torch.randint(N // 2, (2, 150)), N // 2, N // 2)
    model = LightGCN(N, 7, 3).double()
    users, items = torch.randint(N // 2, (count,)), torch.randint(N // 2, N, (count,))
    unseen, table = torch.randint(N // 2, N, (count, negatives)), model.embedding.weight
    layers = [table]
    for _ in range(3):
        layers.append(dense_lightgcn(layers[-1], dense(edges, None, N)))
    final = torch.stack(layers).mean(0)
    triples = torch.stack(torch.broadcast_tensors(users[:, None], items[:, None], unseen)).flatten(
        1
    )
    user, liked, other = final[triples]
    plain = F.softplus((user * (other - liked)).sum(1)).mean()
    plain = plain + 0.3 * table[triples].square().sum() / 2 / triples.size(1)
    fast = triple_loss(model, edges, users, items, unseen, 0.3)
    assert_close(with_gradients(fast, table), with_gradients(plain, table))


def test_several_negatives():
    positive, negative = torch.randn(4), torch.randn(4, 3)
    each = [ui_model().recommendation_loss(positive, column) for column in negative.t()]
    assert_close(ui_model().recommendation_loss(positive, negative), sum(each) / 3)
    with pytest.raises(ValueError, match=r"\[B, M\]"):
        bpr_loss(positive, negative.flatten())


def test_edge_dropout_is_unbiased_and_its_gradient_fits():
    model = ui_model(dropout=0.4)
    mean = torch.stack([model.get_embedding(UI) for _ in range(1500)]).mean(0)
    out = model.get_embedding(UI)
    (gradient,) = torch.autograd.grad(out[0], model.embedding.weight)
    assert_close((gradient * model.embedding.weight).sum(), out[0, 0])  # The map is linear.
    assert_close(mean, model.eval().get_embedding(UI), atol=0.15, rtol=0)
    assert_close(model.get_embedding(UI), ui_model().get_embedding(UI))


def test_dropout_keeps_its_share():
    out = dropout(torch.ones(50_001, 3), 0.25)
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.005)
    assert_close(out.unique(), torch.tensor([0, 4 / 3]))


@pytest.mark.parametrize("fuse", [True, False])
def test_ngcf_conv_formula(backend, fuse):
    (edges, weight), conv = messy_graph(), NGCFConv(-1, 3).double().eval()
    x, conv.fuse = torch.randn(2, 12, 4).double().requires_grad_(), fuse
    out, near = (
        conv(x, edges, weight),
        dense_lightgcn(x, dense(edges, weight, 12).fill_diagonal_(0)),
    )
    expected = (near + x) @ conv.lin_sum.weight.t() + (near * x) @ conv.lin_product.weight.t()
    assert_close(
        *(with_gradients(y, x, *conv.parameters()) for y in (out, F.leaky_relu(expected, 0.2)))
    )
    assert_close(torch.jit.script(conv)(x, edges, weight), out)


def test_ngcf_joins_its_layers():
    model = NGCF(5, 16, 2).eval()
    first = model.convs[0](model.embedding.weight, UI)
    table = torch.cat([model.embedding.weight, first, model.convs[1](first, UI)], dim=1)
    assert_close(model.get_embedding(UI), table)
    assert_close(model.get_embedding(bipartite_adjacency(UI_PAIRS, self_loops=True)[0]), table)
    assert_close(model(UI, torch.tensor([[3], [3]])), table[3:4].square().sum(1))
    assert not torch.equal(model.train().get_embedding(UI), table)
    assert model.recommend(UI, None, torch.tensor([0]), torch.arange(2, 5)).tolist() == [[4]]
    assert model.training
