import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from pyg_spectral.kernels.cpu import runtime
from pyg_spectral.nn import ChebConv, CoarsenedPool, LightGCNConv
from pyg_spectral.transforms import Coarsen, GaussianKNN, LaplacianLambdaMax
from tests.reference import messy_graph, with_gradients


def test_results_do_not_depend_on_the_thread_count():
    graph, x = messy_graph(3000, 30_000, dtype=torch.float32), torch.randn(3000, 64)
    x.requires_grad_(), graph[1].requires_grad_()
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(with_gradients(LightGCNConv(False)(x, *graph), x, graph[1]))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def test_one_layer_serves_many_threads():
    conv, x = ChebConv(32, 32, 3), torch.randn(2000, 32)
    graphs = [messy_graph(2000, 20_000, seed) for seed in range(6)]
    expected = [conv(x, *graph) for graph in graphs]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda graph: conv(x, *graph), graphs * 8))
    torch.testing.assert_close(results, expected * 8)


class Clouds(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        x = torch.rand(3000, 3, generator=torch.Generator().manual_seed(index))
        data = Coarsen(2)(LaplacianLambdaMax()(GaussianKNN()(Data(x=x))))
        x = LightGCNConv()(x.repeat(1, 20), data.edge_index, data.edge_weight)
        return CoarsenedPool(4)(x, data)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_after_parallel_work():
    expected = [Clouds()[0], Clouds()[1]]
    loader = DataLoader(Clouds(), num_workers=1, multiprocessing_context="fork", timeout=120)
    torch.testing.assert_close([batch[0] for batch in loader], expected)


PROGRAM = """
import multiprocessing, os, numba, torch
from concurrent.futures import ThreadPoolExecutor
from pyg_spectral import kernels
from pyg_spectral.nn import LightGCNConv
torch.set_num_threads(2)
x, edges = torch.randn(2000, 64), torch.randint(2000, (2, 20_000))
big = torch.arange(1_000_000)
want = LightGCNConv()(x, edges)
assert (torch.get_num_threads(), numba.get_num_threads()) == (2, 4)
multiprocessing.set_start_method("spawn")
with ThreadPoolExecutor(3) as pool:
    assert all(pool.map(lambda _: torch.equal(LightGCNConv()(x, edges), want), range(30)))
if hasattr(os, "fork"):
    if os.fork() == 0:
        os._exit(not kernels.cpu.equal(big, big))
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_the_process_is_left_as_it_was(layer):
    env = {**os.environ, "NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "4"}
    subprocess.run([sys.executable, "-c", PROGRAM], env=env, check=True, timeout=300)


@pytest.mark.parametrize(
    ("platform", "settings", "expected"),
    [
        ("darwin", {}, "workqueue"),
        ("darwin", {"THREADING_LAYER": "omp"}, "omp"),
        ("darwin", {"THREADING_LAYER_PRIORITY": ["omp", "tbb", "workqueue"]}, "default"),
        ("linux", {}, "default"),
    ],
)
def test_macos_avoids_openmp_unless_it_is_chosen(platform, settings, expected, monkeypatch):
    runtime.start_threads()
    monkeypatch.setattr(sys, "platform", platform)
    for name, value in {"THREADING_LAYER": "default", **settings}.items():
        monkeypatch.setattr(numba.config, name, value)
    runtime.start_threads.__wrapped__()
    assert expected == numba.config.THREADING_LAYER
