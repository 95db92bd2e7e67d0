"""Malformed input is refused with a clear error, by every entry that takes it."""

import math
import os
import re
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

import pyg_spectral.transforms as T
from pyg_spectral import GraphOperator, Hierarchy, nn, responses
from pyg_spectral import recommend as R
from pyg_spectral import utils as U

few = settings(max_examples=25)
N = 4
EDGES = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
PAIRS = torch.tensor([[0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 3]])
X = torch.arange(8.0).view(N, 2).cos()
HEAT = responses.heat()


def data(e, w):
    return Data(x=X, edge_index=e, edge_weight=w)


def model():
    return nn.LightGCN(7, 2, 1)


GRAPH_ENTRIES = {
    "GraphOperator": lambda e, w: GraphOperator(e, w, N).weights(),
    "Hierarchy": lambda e, w: Hierarchy([(e, w)], [], [N]).graph(0),
    "LightGCNConv": lambda e, w: nn.LightGCNConv()(X, e, w),
    "LightGCNConv unfused": lambda e, w: nn.LightGCNConv(decomposed_layers=2)(X, e, w),
    "ChebConv": lambda e, w: nn.ChebConv(2, 2, 3)(X, e, w),
    "PolyConv": lambda e, w: nn.PolyConv(3)(X, e, w),
    "NGCFConv": lambda e, w: nn.NGCFConv(2, 2)(X, e, w),
    "LanczosConv": lambda e, w: nn.LanczosConv(2, 2, 2)(X, e, w),
    "FourierConv": lambda e, w: nn.FourierConv(2, 2, e, w, N)(X),
    "SplineFilterConv": lambda e, w: nn.SplineFilterConv(2, 2, 4, e, w, N)(X),
    "LightGCN": lambda e, w: nn.LightGCN(N, 2, 2)(e, None, w),
    "NGCF": lambda e, w: nn.NGCF(N, 2, 2).recommend(e, w),
    "coarsen": lambda e, w: U.coarsen(e, w, 1, N).graph(1),
    "graclus": lambda e, w: U.graclus(e, w, N),
    "normalized_cut": lambda e, w: U.normalized_cut(e, w, N),
    "laplacian": lambda e, w: U.laplacian(e, w, num_nodes=N),
    "rescale_laplacian": lambda e, w: U.rescale_laplacian(e, w, 2.0, N),
    "lambda_max": lambda e, w: U.lambda_max(e, w, num_nodes=N),
    "fourier_basis": lambda e, w: U.fourier_basis(e, w, num_nodes=N),
    "replace_random_edges": lambda e, w: U.replace_random_edges(e, w, 0.5, N),
    "chebyshev_basis": lambda e, w: U.chebyshev_basis(X, e, 3, w),
    "lanczos_basis": lambda e, w: U.lanczos_basis(X, e, 3, w),
    "spectral_filter": lambda e, w: U.spectral_filter(X, e, HEAT, 5, w),
    "inverse_spectral_filter": lambda e, w: U.inverse_spectral_filter(X, e, HEAT, 5, w),
    "Coarsen": lambda e, w: T.Coarsen()(data(e, w)).hierarchy.graph(1),
    "LaplacianLambdaMax": lambda e, w: T.LaplacianLambdaMax()(data(e, w)).lambda_max,
    "ReplaceRandomEdges": lambda e, w: T.ReplaceRandomEdges()(data(e, w)).edge_weight,
}
PAIR_ENTRIES = {
    "bipartite_adjacency": lambda p: U.bipartite_adjacency(p, 3, 4),
    "BipartiteAdjacency": lambda p: T.BipartiteAdjacency(3, 4)(Data(edge_index=p)).edge_weight,
    "Interactions": lambda p: R.Interactions(p, 3, 4).pairs,
    "TripleSampler": lambda p: R.TripleSampler(p).sample(2),
    "GraphFilterCF.fit": lambda p: R.GraphFilterCF().fit(p),
    "GraphFilterCF.tune": lambda p: R.GraphFilterCF.tune(p, progress=False),
    "fit": lambda p: R.fit(model(), p, 1, progress=False),
    "fit valid": lambda p: R.fit(model(), PAIRS, 1, valid=p, progress=False),
    "evaluate": lambda p: R.evaluate(model(), PAIRS, p),
    "Recommender": lambda p: R.Recommender(model(), p),
    "top_k": lambda p: R.top_k(X[:3], X, 2, p),
    "edge_label_index": lambda p: nn.LightGCN(N, 2, 1)(EDGES, p),
}
BATCH_ENTRIES = {
    "ChebConv": lambda b: nn.ChebConv(2, 2, 3, None)(X, EDGES, batch=b),
    "LanczosConv": lambda b: nn.LanczosConv(2, 2, 2)(X, EDGES, batch=b),
    "chebyshev_basis": lambda b: U.chebyshev_basis(X, EDGES, 3, batch=b),
    "lanczos_basis": lambda b: U.lanczos_basis(X, EDGES, 3, batch=b),
    "lambda_max": lambda b: U.lambda_max(EDGES, num_nodes=N, batch=b),
    "rescale_laplacian": lambda b: U.rescale_laplacian(EDGES, num_nodes=N, batch=b),
    "knn_graph": lambda b: U.knn_graph(X, 2, batch=b),
    "GaussianKNN": lambda b: T.GaussianKNN(2)(Data(x=X, batch=b)).edge_weight,
    "LaplacianLambdaMax": lambda b: T.LaplacianLambdaMax()(Data(X, EDGES, batch=b)).lambda_max,
}
HIERARCHY_ENTRIES = {
    "CoarsenedPool": lambda h: nn.CoarsenedPool()(X, h),
    "CoarsenedUnpool": lambda h: nn.CoarsenedUnpool()(X[:2], h, 1),
    "ChebNet": lambda h: nn.ChebNet(h, 2, 2, channels=[2], K=2, pool_sizes=2)(X[None]),
    "tree_graph": lambda h: h.tree_graph(),
    "batch": lambda h: h.batch(0),
}


def each(entries):
    return pytest.mark.parametrize("entry", entries.values(), ids=entries)


def refused(cause):
    return pytest.raises((ValueError, TypeError, IndexError), match=cause)


BAD_INDEX = r"holds index -?\d+, but|must hold integers|must have shape \[2, E\]"


def assert_finite(result):
    for part in result if isinstance(result, tuple) else [result]:
        assert torch.as_tensor(part).isfinite().all()


def with_entry(tensor, values):
    def put(place, value):
        return tensor.flatten().index_fill(0, torch.tensor(place), value).view(tensor.shape)

    return st.builds(put, st.integers(0, tensor.numel() - 1), values)


def bad_indices(good, *too_large):
    """An index out of range, some of which wrap to a valid int32, or a wrong shape or dtype."""
    values = st.sampled_from([-1, -(2**32), -(2**63), 2**32, 2**32 + 1, 2**63 - 1, *too_large])
    forms = [good[None], good[0], good[:1], good.float(), good.bool(), good.cfloat()]
    return with_entry(good, values) | st.sampled_from(forms)


@st.composite
def bad_matrices(draw):
    offsets, columns = torch.tensor([0, 1, 3, 5, 6]), EDGES[1]
    unchecked = {"values": torch.ones(6), "size": (N, N), "check_invariants": False}
    outside = st.sampled_from([-1, 7, 2**32])
    kind = draw(st.sampled_from(["coo", "offsets", "columns", "length"]))
    if kind == "coo":
        return torch.sparse_coo_tensor(draw(with_entry(EDGES, outside)), **unchecked)
    if kind == "offsets":
        offsets = draw(with_entry(offsets, outside))
    elif kind == "columns":
        columns = draw(with_entry(columns, outside))
    else:
        offsets = torch.tensor(draw(st.sampled_from([[], [0, 6]])), dtype=torch.long)
    layout = draw(st.sampled_from([torch.sparse_csr, torch.sparse_csc]))
    return torch.sparse_compressed_tensor(offsets, columns, layout=layout, **unchecked)


@each(GRAPH_ENTRIES)
def test_a_sound_graph_is_accepted(entry):
    assert_finite(entry(EDGES, torch.ones(6)))


@each(BATCH_ENTRIES)
def test_a_sound_batch_is_accepted(entry):
    assert_finite(entry(torch.zeros(N, dtype=torch.long)))


@pytest.mark.parametrize("name", PAIR_ENTRIES)
def test_sound_pairs_are_accepted(name):
    is_held_out = name in ("evaluate", "fit valid")
    assert PAIR_ENTRIES[name](torch.tensor([[0], [3]]) if is_held_out else PAIRS) is not None


@each(GRAPH_ENTRIES)
@few
@given(
    graph=st.tuples(bad_indices(EDGES, N) | st.just(EDGES.t()) | bad_matrices(), st.none())
    | st.tuples(
        st.just(EDGES),
        with_entry(torch.ones(6), st.sampled_from([math.nan, math.inf, -math.inf]))
        | st.sampled_from([torch.ones(5), torch.ones(6, 2), torch.ones(6).cfloat()]),
    )
)
def test_a_malformed_graph_is_refused(entry, graph):
    bad_weight = r"weights must be finite|each of the 6 edges|must be real"
    with refused(f"{BAD_INDEX}|offsets" if graph[1] is None else bad_weight):
        entry(*graph)


@each(GRAPH_ENTRIES)
@few
@given(
    edges=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from([-1.0, 0.0, 1.0, 2.5])),
        max_size=4,
    ),
    dtype=st.sampled_from([torch.int64, torch.int32, torch.int16, torch.uint8]),
)
def test_an_odd_graph_is_refused_or_gives_finite_numbers(entry, edges, dtype):
    table = torch.tensor(edges + [(j, i, w) for i, j, w in edges]).view(-1, 3).t()
    try:
        result = entry(table[:2].to(dtype), table[2].float())
    except ValueError as error:
        cause = str(error)
        assert (table[2] < 0).any(), cause  # Nothing else is wrong with these graphs.
        assert re.search("negative weight|weighted degree -|needs weights >= 0", cause)
        return
    assert_finite(result)


@each(PAIR_ENTRIES)
@few
@given(pairs=bad_indices(PAIRS))
def test_malformed_pairs_are_refused(entry, pairs):
    with refused(f"{BAD_INDEX}|looks like a raw id"):
        entry(pairs)


@each(BATCH_ENTRIES)
@few
@given(batch=bad_indices(torch.zeros(N, dtype=torch.long)))
def test_a_malformed_batch_is_refused(entry, batch):
    with refused("'batch' (holds index|must hold integers|must name a graph for each)"):
        entry(batch)


@each(HIERARCHY_ENTRIES)
@few
@given(
    change=st.tuples(st.just("cluster_0"), bad_indices(torch.tensor([0, 0, 1, 1]), 2))
    | st.tuples(st.just("cluster_0"), st.just(torch.zeros(N, dtype=torch.long)))
    | st.tuples(st.just("coarse_edge_index_1"), bad_indices(EDGES[:, :2], 2))
    | st.tuples(
        st.just("level_sizes"),
        st.sampled_from([[[4, 3]], [[5, 2]], [[4, -2]], [[4.0, 2.0]]]).map(torch.tensor),
    )
)
def test_an_inconsistent_hierarchy_is_refused(entry, change):
    coarsened = T.Coarsen()(data(EDGES, None))
    assert coarsened.hierarchy.sizes == [4, 2]
    entry(coarsened.hierarchy)
    coarsened[change[0]] = change[1]
    with refused("of level [01]|'sizes'|'edge_index'|nodes when it was coarsened"):
        entry(coarsened.hierarchy)


@pytest.mark.parametrize("sizes", [[[5, 3], [-1, -1]], [[4, 0], [0, 2]], [[1, 1], [3, 1]]])
def test_sizes_that_do_not_describe_a_batch_are_refused(sizes):
    with refused("'sizes'"):
        Hierarchy([(EDGES, None), (EDGES[:, :2], None)], [torch.tensor([0, 0, 1, 1])], sizes)


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="the checks are on already")
def test_all_this_and_the_kernels_with_bounds_checks(pytestconfig):
    checked_kernels = pytestconfig.cache.mkdir("kernels with bounds checks")
    env = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(checked_kernels)}
    env["OMP_NUM_THREADS"] = "1"  # An error in a parallel loop would be lost.
    chosen = __file__, "tests/gpu/test_kernels.py", "tests/kernels/test_primitives.py"
    command = [sys.executable, "-m", "pytest", "-q", *chosen, "-k", "not triton and not portable"]
    subprocess.run(command, env=env, cwd=pytestconfig.rootpath, check=True, timeout=900)
