"""Laplacians, clusters and sampling matrices that the user brings."""

import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close
from torch_geometric.data import Batch
from torch_geometric.utils import to_undirected

from pyg_spectral import CoarsenedData, GraphOperator, Hierarchy, responses, utils
from pyg_spectral.nn import ChebConv, ChebNet, CoarsenedPool, CoarsenedUnpool
from tests.reference import FORMATS, P3, X3, as_format, dense, messy_graph
from tests.strategies import graphs


def signed(edges, weight):
    """Give the entries off the diagonal both signs, as a cotangent Laplacian has."""
    return torch.where(edges[0] == edges[1], weight, weight - 0.8)


def terms_of(matrix, x, K):
    terms = [x, matrix @ x]
    while len(terms) < K:
        terms.append(2 * matrix @ terms[-1] - terms[-2])
    return torch.stack(terms[:K])


def rescaled(matrix, bound):
    return 2 * matrix / bound - torch.eye(len(matrix))


@given(graphs(), st.sampled_from(["rescaled", "default bound", "own bound"]), st.booleans())
def test_a_matrix_is_applied_as_given(graph, kind, fused):
    edges, weight = utils.laplacian(*graph[:2], "rw", graph[2])  # no repeats on the diagonal
    weight = weight * (0.5 + torch.rand_like(weight))
    matrix, x = dense(edges, weight, graph[2]).t(), torch.randn(2, graph[2], 3).double()
    normalization, bound = "rescaled" if kind == "rescaled" else "laplacian", None
    if kind != "rescaled":
        bound = 5.0 if kind == "own bound" else None
        matrix = rescaled(matrix, bound or matrix.abs().sum(1).max())
    terms = terms_of(matrix, x, 4)
    assert_close(utils.chebyshev_basis(x, edges, 4, weight, normalization, bound), terms)
    conv = ChebConv(3, 2, 4, normalization, bias=False).double()
    conv.fuse = fused
    expected = sum(lin(term) for lin, term in zip(conv.lins, terms, strict=True))
    assert_close(conv(x, edges, weight, lambda_max=bound), expected)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.with_torch_sparse
def test_every_format_means_matrix_times_x(name):
    edges, weight = messy_graph()
    weight, x = signed(edges, weight), torch.randn(2, 12, 3).double()
    graph, own = as_format(name, edges, weight, 12)
    matrix = dense(edges, weight, 12).t()
    assert_close(utils.chebyshev_basis(x, graph, 3, own, "rescaled"), terms_of(matrix, x, 3))
    if own is None:
        edges, matrix = (
            torch.stack([edges[0], edges[1] % 5]),
            dense(edges % torch.tensor([[12], [5]]), weight, (12, 5)),
        )
        down, up = (
            as_format(name, edges, weight, (12, 5))[0],
            as_format(name, edges.flip(0), weight, (5, 12))[0],
        )
        assert_close(CoarsenedPool()(x, down), matrix.t() @ x)
        assert_close(
            CoarsenedPool(reduce="sum", node_dim=0)(x.transpose(0, 1), down),
            (matrix.t() @ x).transpose(0, 1),
        )
        assert_close(CoarsenedUnpool()(x[:, :5], up), matrix @ x[:, :5])


@pytest.mark.parametrize("normalization", ["laplacian", "rescaled"])
def test_batches_gradients_and_tracers(normalization):
    edges, weight = messy_graph(6, 14)
    weight, x = signed(edges, weight), torch.randn(6, 2).double()
    conv = ChebConv(2, 2, 3, normalization).double()
    both = x.repeat(2, 1), torch.cat([edges, edges + 6], 1), torch.cat([weight, 3 * weight])
    both = *both, torch.arange(12) // 6
    expected = torch.cat([conv(x, edges, weight), conv(x, edges, 3 * weight)])
    for run in (conv, torch.jit.script(conv), torch.compile(conv, backend="eager", fullgraph=True)):
        assert_close(run(*both), expected)
    assert gradcheck(lambda w: conv(x, edges, w), weight.requires_grad_())


@pytest.mark.parametrize("kind", ["rescaled", "default bound", "own bound"])
def test_filters_and_eigenvectors_of_a_given_laplacian(kind):
    factor = dense(*messy_graph(), 12) - torch.eye(12)
    matrix, x = factor @ factor.t(), torch.randn(12, 2).double()
    values, vectors = utils.fourier_basis(matrix.to_sparse(), normalization="laplacian")
    assert_close(vectors * values @ vectors.t(), matrix)
    top = utils.lambda_max(matrix.to_sparse(), normalization="laplacian")
    assert_close(top, values[-1])
    options = {"normalization": "laplacian", "lambda_max": None if kind == "default bound" else top}
    graph = matrix.to_sparse_csr()
    if kind == "rescaled":
        graph, options["normalization"] = rescaled(matrix, top).to_sparse(), "rescaled"
    out = utils.spectral_filter(x, graph, responses.heat(0.02), 40, **options)
    assert_close(out, torch.matrix_exp(-0.02 * matrix) @ x)
    assert_close(utils.inverse_spectral_filter(out, graph, responses.heat(0.02), 40, **options), x)


@given(st.lists(st.integers(2, 7), min_size=1, max_size=3))
def test_equal_groups_pool_like_a_reshape(children):
    total = int(torch.tensor(children).prod())
    hierarchy, x = Hierarchy.from_clusters(children, num_nodes=2 * total), torch.randn(2 * total, 3)
    assert_close(CoarsenedPool(total)(x, hierarchy), x.view(2, total, 3).amax(1))
    for size in (children[0], None):
        pooled = CoarsenedPool(size, "mean")(x, hierarchy)
        assert_close(pooled, x.view(-1, children[0], 3).mean(1))
        unpooled = CoarsenedUnpool(size)(pooled, hierarchy, 1)
        assert_close(unpooled, pooled.repeat_interleave(children[0], 0))


@given(graphs(), st.integers(1, 4))
def test_coarse_edges_sum_the_weights_between_clusters(graph, count):
    cluster = torch.randint(count, (graph[2],)).unique(return_inverse=True)[1]
    hierarchy = Hierarchy.from_clusters([cluster.numpy()], *graph[:2])
    members = torch.nn.functional.one_hot(cluster).double()
    expected = (members.t() @ dense(*graph) @ members).fill_diagonal_(0)
    assert_close(dense(*hierarchy.graph(1), len(expected)), expected)
    assert_close(hierarchy.graph(0), graph[:2])


def test_each_levels_own_laplacian_is_kept_and_stored():
    fine, coarse = dense(*messy_graph(9), 9), torch.eye(3).double()
    hierarchy = Hierarchy.from_clusters([3], graphs=[fine.to_sparse_csr(), coarse.to_sparse()])
    torch.save(hierarchy, file := io.BytesIO())
    hierarchy = torch.load(io.BytesIO(file.getvalue()))
    assert_close(dense(*hierarchy.graph(0), 9).t(), fine)
    assert CoarsenedPool(3)(torch.ones(9, 1), hierarchy).shape == (3, 1)


def test_chebnet_runs_on_three_children():
    hierarchy = Hierarchy.from_clusters([3, 3], to_undirected(messy_graph(18)[0]), num_nodes=18)
    assert ChebNet(hierarchy, channels=(2, 2), K=2, pool_sizes=3)(torch.rand(4, 18, 1)).shape == (
        4,
        10,
    )


def test_sampling_matrices_compile_whole_and_learn():
    edges, weight = torch.tensor([[0, 1, 2], [0, 0, 1]]), torch.rand(3).double()
    pool, down = CoarsenedPool(), GraphOperator(edges, weight, (3, 2))
    compiled = torch.compile(lambda x: pool(x, down), backend="eager", fullgraph=True)
    assert_close(compiled(X3.double()), dense(edges, weight, (3, 2)).t() @ X3.double())
    learned = lambda x, w: pool(x, GraphOperator(edges, w, (3, 2)))  # noqa: E731
    assert gradcheck(learned, (X3.double().requires_grad_(), weight.requires_grad_()))


EYE, TRIPLES = torch.eye(3).to_sparse(), Hierarchy.from_clusters([3], P3)
INDEFINITE = torch.tensor([[1.0, 3, 0], [3, 1, 0], [0, 0, 1]]).to_sparse()


def _heat(matrix, normalization):
    return utils.spectral_filter(X3, matrix, responses.heat(), normalization=normalization)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChebConv(1, 1, 2, "given"), "as given 'laplacian' or 'rescaled'"),
        (lambda: ChebConv(1, 1, 2, "laplacian")(X3, -EYE), r"entry 0 is -1.0. Negate"),
        (lambda: ChebConv(1, 1, 2, "rescaled")(X3, EYE, lambda_max=2), "rescaled already"),
        (lambda: utils.lambda_max(-EYE, normalization="laplacian"), "Negate"),
        (lambda: _heat(2 * EYE, "rescaled"), r"beyond \[-1, 1\]"),
        (lambda: _heat(INDEFINITE, "laplacian"), "has a negative one"),
        (lambda: _heat(torch.ones(3, 3).tril().to_sparse(), "laplacian"), "undirected"),
        (lambda: CoarsenedPool()(X3[:2], EYE), "2 nodes, but the matrix has 3 columns"),
        (lambda: CoarsenedPool(reduce="max")(X3, EYE), "weighted sum, not by 'max'"),
        (lambda: CoarsenedPool(2)(X3, TRIPLES), r"up to \[3\] nodes"),
        (lambda: CoarsenedPool(None)(X3[:1], TRIPLES, 1), "Level 1 is the coarsest"),
        (lambda: Hierarchy.from_clusters([2], P3), "3 nodes do not fall into groups of 2"),
        (lambda: Hierarchy.from_clusters([2]), "'num_nodes' must say"),
        (lambda: Hierarchy.from_clusters([[0, 2, 2]]), "Node 1 of level 1 has no child"),
        (lambda: Hierarchy.from_clusters([3], graphs=[EYE]), "need 2 graphs"),
        (lambda: Hierarchy.from_clusters([3], graphs=[EYE, EYE]), "3 nodes where 1 are expected"),
        (lambda: Hierarchy.from_clusters([3], P3, graphs=[EYE, EYE]), "not both"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_graph_is_pooled_as_it_is_alone_or_refused():
    parts = [
        CoarsenedData.from_hierarchy({"x": torch.ones(n * n, 1), "edge_index": P3}, hierarchy, 0)
        for n in (2, 4)
        for hierarchy in [Hierarchy.from_clusters([n, n], num_nodes=n * n)]
    ]
    batch = Batch.from_data_list(parts)
    with pytest.raises(ValueError, match="size=None"):
        CoarsenedPool(4, "sum")(batch)
    assert CoarsenedPool(None, "sum")(batch).x.flatten().tolist() == [2] * 2 + [4] * 4


def test_an_adjacency_is_not_taken_for_a_laplacian():
    with pytest.raises(ValueError, match="no diagonal"):
        ChebConv(1, 1, 2, "laplacian")(X3, P3)
