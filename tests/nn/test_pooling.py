import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradgradcheck
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from pyg_spectral import CoarsenedData, Hierarchy
from pyg_spectral.nn import ChebNet, CoarsenedPool, CoarsenedUnpool
from pyg_spectral.transforms import Coarsen, GaussianKNN, LaplacianLambdaMax
from pyg_spectral.utils import coarsen, grid_graph
from tests.reference import NO_EDGES, assert_values, dense, with_gradients
from tests.strategies import graphs

PAIR = coarsen(torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
REDUCTIONS = ["max", "mean", "sum"]


@pytest.mark.parametrize(
    ("reduce", "expected"), [("max", [-1, -2]), ("mean", [-2, -2]), ("sum", [-4, -2])]
)
def test_no_fake_nodes(reduce, expected):
    assert_values(CoarsenedPool(2, reduce)(torch.tensor([[-3.0], [-1], [-2]]), PAIR), expected)


@given(
    graph=graphs(30),
    reduce=st.sampled_from(REDUCTIONS),
    level=st.integers(0, 1),
    steps=st.integers(0, 2),
    shape=st.sampled_from([((), 3), ((2,), 1), ((2, 2), 20)]),
    fuse=st.booleans(),
)
def test_formula(backend, graph, reduce, level, steps, shape, fuse):
    hierarchy = coarsen(*graph[:2], 3, graph[2])
    cluster = torch.arange(hierarchy.sizes[level])
    for step in range(steps):
        cluster = hierarchy.cluster(level + step)[cluster]
    pool, unpool = CoarsenedPool(2**steps, reduce), CoarsenedUnpool(2**steps)
    pool.fuse = unpool.fuse = fuse
    x = torch.randn(*shape[0], len(cluster), shape[1]).double().requires_grad_()
    pooled, expected = pool(x, hierarchy, level), scatter(x, cluster, -2, reduce=reduce)
    assert_close(pooled, expected)
    restored = unpool(pooled, hierarchy, level + steps)
    assert_close(with_gradients(restored, x), with_gradients(expected[..., cluster, :], x))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.with_torch_sparse
def test_max_of_special_values(backend, fuse):
    pool = CoarsenedPool()
    pool.fuse = fuse
    inf, nan = torch.inf, torch.nan
    x = torch.tensor([[nan, 1, -inf, 2], [1, nan, -inf, 2], [0, 0, -inf, 0]], requires_grad=True)
    out = pool(x, PAIR)
    assert_close(out, torch.tensor([[nan, nan, -inf, 2], [0, 0, -inf, 0]]), equal_nan=True)
    out.sum().backward()
    assert x.grad.tolist() == [[1, 0, 1, 1], [0, 1, 0, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_second_derivatives_large_inputs_and_half_types(backend, reduce):
    hierarchy, pool = coarsen(*grid_graph(12), 2), CoarsenedPool(4, reduce)
    x = torch.randn(30, 144, 32)
    assert_close(pool(x, hierarchy), scatter(x, hierarchy.cluster(0, 2), -2, reduce=reduce))
    assert_close(pool(x.bfloat16(), hierarchy), pool(x.bfloat16().float(), hierarchy).bfloat16())
    small = x[0, :, :2].double().requires_grad_()
    assert gradgradcheck(lambda x: pool(x, hierarchy) ** 2, small, fast_mode=True)


def samples():
    raw = [
        Data(x=torch.randn(n, 3), pos=torch.rand(n, 2), y=torch.tensor([n])) for n in (9, 1, 20, 2)
    ]
    return [Coarsen(3)(LaplacianLambdaMax()(GaussianKNN(3)(data))) for data in raw]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_batch_equals_its_graphs(reduce):
    parts, pool = samples(), CoarsenedPool(4, reduce)
    batch = next(iter(DataLoader(parts, batch_size=4)))
    alone = [pool(part.x, part.hierarchy) for part in parts]
    assert_close(pool(batch.x, batch.hierarchy), torch.cat(alone))
    sizes = torch.tensor([len(x) for x in alone])
    assert_close(batch.hierarchy.batch(2), torch.repeat_interleave(sizes))


def test_pooling_a_graph():
    data = samples()[2]
    data.node_label = torch.arange(20)
    coarse, member = CoarsenedPool()(data), torch.nn.functional.one_hot(data.cluster_0).double()
    expected = member.t() @ dense(data.edge_index, data.edge_weight, 20) @ member
    got = dense(coarse.edge_index, coarse.edge_weight, coarse.num_nodes)
    assert_close(got, expected.fill_diagonal_(0), atol=1e-6, rtol=0)
    assert_close(coarse.pos, scatter(data.pos, data.cluster_0, reduce="mean"))
    assert coarse.y.tolist() == [20]
    assert not {"node_label", "lambda_max"} & set(coarse.keys())
    assert data.num_nodes == 20
    plain = Data(x=data.x, edge_index=data.edge_index, y=data.y)
    assert_close(CoarsenedPool()(plain, data.hierarchy).x, coarse.x)


@pytest.mark.with_torch_sparse
def test_pooling_a_batch_twice():
    parts, pool = samples(), CoarsenedPool()
    twice = pool(pool(Batch.from_data_list(parts)))
    expected = Batch.from_data_list([CoarsenedPool(4)(part) for part in parts])
    for key in ("x", "y", "batch", "ptr", "edge_index", "edge_weight", "cluster_0", "level_sizes"):
        assert_close(twice[key], expected[key])
    assert twice.y.tolist() == [9, 1, 20, 2]


def test_explainer_masks_pass_pooling_by():
    pool, x = CoarsenedPool(), torch.randn(3, 2)
    expected = pool(x, PAIR)
    set_masks(pool, torch.zeros(2), PAIR.graph(0)[0])
    assert_close(pool(x, PAIR), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CoarsenedPool(0), ValueError, "'size' must be from 1"),
        (lambda: CoarsenedPool(2, "min"), ValueError, "reduce"),
        (lambda: CoarsenedPool(4)(torch.ones(3, 1), PAIR), ValueError, "needs 2 levels"),
        (lambda: CoarsenedPool()(torch.ones(3, 1), PAIR, -1), ValueError, "level"),
        (lambda: CoarsenedPool()(torch.ones(4, 1), PAIR), ValueError, "4 nodes"),
        (lambda: CoarsenedPool()(torch.ones(3, 1)), TypeError, "Hierarchy"),
        (lambda: CoarsenedUnpool()(torch.ones(3, 1), PAIR, 0), ValueError, "level 1"),
        (lambda: CoarsenedUnpool()(torch.ones(3, 1), PAIR, 1), ValueError, "3 nodes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_labels_stay_whatever_their_length():
    data = Data(
        x=torch.rand(3, 1),
        edge_index=PAIR.graph(0)[0],
        y=torch.ones(2),
        graph_index=torch.tensor([7]),
    )
    coarse = CoarsenedPool()(Coarsen()(GaussianKNN(1)(data)))
    assert (coarse.y.tolist(), coarse.graph_index.tolist(), coarse.num_graphs) == ([1, 1], [7], 1)


def test_pooling_follows_its_hierarchy():
    hierarchy, pool = coarsen(torch.tensor([[0, 1], [1, 0]]), num_nodes=3), CoarsenedPool(2, "sum")
    x, cluster = torch.tensor([[1.0], [2], [4]]), hierarchy.cluster(0)
    assert_values(pool(x, hierarchy), [3, 4])
    cluster.copy_(torch.tensor([0, 1, 1]))
    assert_values(pool(x, hierarchy), [1, 6])
    cluster.data = torch.tensor([1, 0, 1])
    assert_values(pool(x, hierarchy), [2, 5])
    with torch.inference_mode():
        assert_values(pool(x, hierarchy.double()), [2, 5])


def test_pooling_agrees_with_the_clusters_after_any_edit(backend):
    given = torch.tensor([0, 0, 1])
    hierarchy = Hierarchy([(NO_EDGES, None)] * 2, [given], [3, 2])
    x, unpool = torch.tensor([[1.0], [2], [4]]), CoarsenedUnpool()
    for edited, values in ((given, [0, 0, 1]), (given, [0, 1, 1]), (None, [1, 0, 1])):
        (hierarchy.cluster(0) if edited is None else edited).numpy()[:] = values
        for reduce in REDUCTIONS:
            pooled = CoarsenedPool(2, reduce)(x, hierarchy)
            assert_close(pooled, scatter(x, hierarchy.cluster(0), reduce=reduce))
        assert_close(unpool(pooled, hierarchy, 1), pooled[hierarchy.cluster(0)])


def quadtree():
    clusters = [torch.arange(192) // 4, torch.arange(48) // 4]
    return Hierarchy([(NO_EDGES, None)] * 3, clusters, [192, 48, 12])


@pytest.mark.parametrize(("size", "level"), [(1, 0), (4, 1), (16, 2)])
def test_size_is_the_largest_cluster_of_any_hierarchy(size, level):
    x = torch.randn(192, 3)
    pooled = CoarsenedPool(size)(x, quadtree())
    assert_close(pooled, x.view(-1, size, 3).amax(1))
    assert_close(CoarsenedPool(size)(Data(x=x), quadtree()).x, pooled)
    restored = CoarsenedUnpool(size)(pooled, quadtree(), level)
    assert_close(restored, pooled.repeat_interleave(size, 0))


@pytest.mark.parametrize("size", [2, 8])
def test_a_size_between_two_levels_is_refused(size):
    with pytest.raises(ValueError, match=r"up to \[4, 16\] nodes"):
        CoarsenedPool(size)(torch.ones(192, 1), quadtree())
    with pytest.raises(ValueError, match=r"up to \[4, 16\] nodes"):
        CoarsenedUnpool(size)(torch.ones(12, 1), quadtree(), 2)


def test_chebnet_on_a_hierarchy_with_four_children():
    model, x = ChebNet(quadtree(), channels=(2, 3), K=2, pool_sizes=4).eval(), torch.rand(2, 192, 1)
    assert model.dense[0].in_features == 12 * 3
    stored = copy.deepcopy(model)  # Format 1 crossed one level for each doubling of the size.
    stored.levels, stored.pools[0].size, stored.pools[1].size = [0, 1, 2], 2, 2
    assert_close(pickle.loads(pickle.dumps(stored))(x), model(x))


def test_the_compiler_takes_no_wide_clusters_for_pairs():
    data = CoarsenedData.from_hierarchy({"edge_index": NO_EDGES}, quadtree())
    pool = torch.compile(CoarsenedPool(4), backend="aot_eager")
    with pytest.raises(RuntimeError, match="pass a Hierarchy"):
        pool(torch.ones(192, 1), data)
