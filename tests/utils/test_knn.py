import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform
from torch.testing import assert_close
from torch_geometric.utils import coalesce, is_undirected

from pyg_spectral.builders import neighbors
from pyg_spectral.utils import grid_graph, knn_graph
from tests.reference import dense


def brute_force(pos, k, metric="euclidean", **options):
    distance = squareform(pdist(pos.double().numpy(), metric, **options))
    np.fill_diagonal(distance, np.inf)
    k, rows = min(k, len(pos) - 1), np.arange(len(pos))[:, None]
    nearest = distance.argsort(axis=1, kind="stable")[:, :k]
    linked = np.zeros(distance.shape, bool)
    linked[rows, nearest] = linked[nearest, rows] = True
    width = distance[rows, nearest][:, -1].mean() if k else 0
    weight = np.exp(-np.square(distance[linked] / (width or 1)))
    return torch.from_numpy(np.stack(linked.nonzero())), torch.from_numpy(weight)


@given(
    sizes=st.lists(st.integers(1, 90), min_size=1, max_size=3),
    dimensions=st.sampled_from([1, 2, 3, 12]),
    values=st.sampled_from([1, 2, 5, 1000]),
    k=st.integers(1, 9),
    metric=st.sampled_from(["euclidean", "cityblock", "chebyshev", "sqeuclidean", "hamming"]),
)
def test_ties_repeats_and_batches(sizes, dimensions, values, k, metric):
    pos = torch.randint(values, (sum(sizes), dimensions)).double()
    batch = torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(len(pos))]
    members = [(batch == graph).nonzero().flatten() for graph in range(len(sizes))]
    parts = [brute_force(pos[nodes], k, metric) for nodes in members]
    edges = torch.cat([nodes[part[0]] for nodes, part in zip(members, parts, strict=True)], dim=1)
    assert_close(
        knn_graph(pos, k, metric, batch), coalesce(edges, torch.cat([w for _, w in parts]))
    )


@pytest.mark.parametrize("dimensions", [4, 20])
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        *(
            (name, {})
            for name in [
                "euclidean",
                "cosine",
                "correlation",
                "seuclidean",
                "mahalanobis",
                "canberra",
            ]
        ),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 0.5}),
        (lambda a, b: np.abs(a - b).sum() ** 0.5, {}),
    ],
)
def test_metrics_in_several_blocks(metric, options, dimensions, monkeypatch):
    monkeypatch.setattr(neighbors, "_BLOCK", 500)
    pos = torch.randn(100, dimensions).double()
    assert_close(knn_graph(pos, 5, metric, **options), brute_force(pos, 5, metric, **options))


@pytest.mark.parametrize("dimensions", [3, 16])
def test_points_far_from_the_origin(dimensions):
    pos = torch.rand(1500, dimensions).double() + 1e7 * torch.randint(2, (1500, 1))
    assert_close(knn_graph(pos, 4), brute_force(pos, 4))


def test_very_many_copies_of_one_point():
    edges, weight = knn_graph(torch.ones(100_000, 2), 2)
    assert edges[1, edges[0] == 99_999].tolist() == [0, 1]
    assert (weight == 1).all()
    assert (edges[0] != edges[1]).all()


def test_an_outlier_keeps_its_edges():
    edges, weight = knn_graph(torch.cat([torch.rand(500), torch.tensor([1e9])]), 3)
    assert (edges[0] == 500).sum() == 3
    assert weight.isfinite().all()


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_points(count):
    assert [t.shape for t in knn_graph(torch.zeros(count, 2), 3)] == [(2, 0), (0,)]


def test_the_papers_grid():
    edges, weight = grid_graph(28)
    assert edges.size(1) == 2 * 3198
    assert is_undirected(edges, weight)
    edges, _ = grid_graph(3, 5, k=4)
    assert {2, 6, 8, 12} <= set(edges[1, edges[0] == 7].tolist())


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((torch.tensor([[0.0], [torch.nan]]), 1), ValueError, "Point 1"),
        ((torch.eye(3), 0), ValueError, "'k'"),
        ((torch.ones(2, 2, 2), 1), ValueError, "shape"),
        ((torch.eye(3)[:, :2], 1, "cosine"), ValueError, "Point 2 is zero"),
        ((torch.zeros(3, 2), 1, "braycurtis"), ValueError, "points 0 and 1"),
        ((torch.eye(3), 1, "nonsense"), ValueError, "nonsense"),
        ((torch.eye(3), 1, "euclidean", torch.zeros(2).long()), ValueError, "batch"),
        ((torch.rand(100_000), 10**6), ValueError, "k times the number of points"),
    ],
)
def test_bad_input(args, error, message):
    with pytest.raises(error, match=message):
        knn_graph(*args)


def test_extreme_magnitudes():
    pos = torch.rand(40, 3).double()
    tiny = pos * torch.tensor([1e-170] + [1.0] * 39, dtype=torch.float64)[:, None]
    assert_close(knn_graph(tiny, 3, "cosine"), knn_graph(pos, 3, "cosine"))
    with pytest.raises(ValueError, match="overflow"):
        knn_graph(pos * 1e5, 3, "minkowski", p=100)


def test_a_grid_without_diagonals():
    edges, weight = grid_graph(3, 4, diagonals=False)
    assert edges.size(1) == 2 * (3 * 3 + 2 * 4)
    assert edges[1, edges[0] == 5].tolist() == [1, 4, 6, 9]
    assert len(weight.unique()) == 1


APPROXIMATE = """
import multiprocessing, sys, torch
from pyg_spectral.utils import knn_graph
torch.set_num_threads(1)
torch.save(knn_graph(torch.load(sys.argv[1]), 8, "cosine", approximate=True), sys.argv[1])
assert torch.get_num_threads() == 1
multiprocessing.set_start_method("spawn")
"""


def test_approximate_cosine_neighbours_leave_the_process_as_it_was(monkeypatch, tmp_path):
    pos, path = torch.randn(4100, 8) @ torch.randn(8, 40), tmp_path / "graph.pt"
    torch.save(pos, path)
    subprocess.run([sys.executable, "-c", APPROXIMATE, path], check=True, timeout=600)
    found, exact = dense(*torch.load(path), 4100), dense(*knn_graph(pos, 8, "cosine"), 4100)
    assert ((found > 0) & (exact > 0)).sum() > 0.98 * (exact > 0).sum()
    assert_close(found[found * exact > 0], exact[found * exact > 0], atol=0.01, rtol=0)
    monkeypatch.setitem(sys.modules, "pynndescent", None)
    with pytest.raises(ImportError, match="approximate"):
        knn_graph(pos, 8, "cosine", approximate=True)


@pytest.mark.parametrize("kind", ["random", "ties", "outlier", "tight"])
def test_many_dimensions_stay_exact_where_float32_cannot_tell(kind):
    pos = torch.randn(400, 12, dtype=torch.float64)
    if kind == "ties":
        pos = pos.sign()
    elif kind == "outlier":
        pos[0] *= 1e4
    elif kind == "tight":
        pos[:200] = 3 + 1e-5 * pos[:200]
    by_cdist = knn_graph(pos, 5, w=np.ones(12))  # An option rules the matrix products out.
    torch.testing.assert_close(knn_graph(pos, 5), by_cdist)
