"""Absurd sizes are refused at once, with the cause named, under a memory cap.

One subprocess imports the library and forks for each call, so a crash or hang costs only that case.
"""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and RLIMIT_AS")

CAP, SECONDS = 6 << 30, 20
SETUP = """
import torch
from torch_geometric.data import Data
from pyg_spectral import *
from pyg_spectral.nn import *
from pyg_spectral.recommend import *
from pyg_spectral.responses import *
from pyg_spectral.transforms import *
from pyg_spectral.utils import *
t, x = torch.tensor, torch.ones(4, 2)
e = t([[0, 1, 2, 3], [1, 0, 3, 2]])
edges = lambda n: t([[0, n], [n, 0]])
pairs = lambda n: t([[0, n], [1, 0]])
many = lambda n: t([[0], [1]]).expand(2, n)
H = Hierarchy([(e, None), (e[:, :0], None)], [t([0, 0, 1, 1])], [4, 2])
D = Interactions(e)
"""
SIZED = """
LightGCNConv()(x, edges(n)); ChebConv(2, 2, 3)(x, edges(n)); FourierConv(2, 2, edges(n))
coarsen(edges(n)); graclus(edges(n)); normalized_cut(edges(n)); laplacian(edges(n))
lambda_max(edges(n)); fourier_basis(edges(n)); replace_random_edges(edges(n))
Coarsen()(Data(edge_index=edges(n))); laplacian(e, num_nodes=n); coarsen(e, levels=n)
bipartite_adjacency(pairs(n)); Interactions(pairs(n)).split_by_user(); TripleSampler(pairs(n))
GraphFilterCF().fit(pairs(n)); evaluate(LightGCN(8, 2, 1), D, pairs(n)); top_k(x, x, 1, pairs(n))
ChebConv(2, 2, n); ChebConv(n, 2, 2); PolyConv(n); PolyConv(3, channels=n); NGCFConv(n, 2)
LanczosConv(2, 2, n); SplineFilterConv(2, 2, n, e); LightGCN(n, 4, 1); LightGCN(4, n, 1)
NGCF(4, 4, n); ChebNet(H, channels=[2], pool_sizes=2, dense_sizes=[n]); CoarsenedUnpool()(x, H, n)
CoarsenedPool(1 << n.bit_length() - 1)(x, H); chebyshev_basis(x, e, n); meyer(n); grid_graph(n)
spectral_filter(x, e, heat(), K=n); knn_graph(x, 1, batch=t([0, 0, 0, n])); top_k(x, x, n)
GraphFilterCF(rank=n); GraphFilterCF.chebycf(order=n); TripleSampler(D).sample(n)
TripleSampler(D, num_negatives=n).sample(1)
"""
OTHERS = """
GraphOperator(many(2**31)); LightGCNConv()(x, many(2**31)); LightGCN(4, 2, 1)(many(2**31))
Interactions(many(2**31)); knn_graph(x[:1].expand(2**31, 2), 1)
top_k(x, x[:1].expand(2**31, 2), 1); GridKNN()(x[:1, :1].expand(10**6, 10**6))
ChebConv(2000, 2000, 1000); grid_graph(11000); NGCF(4, 2000, 1000); top_k(x, x, 2**28)
grid_graph(1000, k=1000); LanczosConv(2, 2, 2)(x, e, batch=t([0, 0, 2**26, 2**26]))
fit(LightGCN(8, 2, 1), D, num_negatives=10**8); evaluate(LightGCN(8, 2, 1), D, e.sort()[0], 10**8)
Hierarchy([(e, None)], [], [[10**8 + 4], [-(10**8)]]).batch(0)
"""


def calls(text):
    return re.split(r"; |\n", text.strip())


CASES = [re.sub(r"\bn\b", f"({n})", c) for n in ("10**12", "2 * 10**9") for c in calls(SIZED)]
CASES += calls(OTHERS)


def outcome(call, names):
    import resource

    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
            signal.alarm(SECONDS)
            eval(call, names)
            os.write(write, b"accepted")
        except Exception as error:
            os.write(write, f"{type(error).__name__}: {error}".encode()[:1000])
        finally:
            os._exit(0)
    os.close(write)
    with open(read) as pipe:
        text = pipe.read()
    status = os.waitpid(pid, 0)[1]
    return text or f"ended by {signal.Signals(os.WTERMSIG(status)).name}"


@pytest.fixture(scope="module")
def outcomes():
    path = os.pathsep.join(sys.path)
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    done = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


# These are within the stated limits, so it is the allocator that refuses them.
TOO_LARGE_FOR_THE_CAP = [
    "Coarsen()(Data(edge_index=edges((2 * 10**9))))",
    "laplacian(e, num_nodes=(2 * 10**9))",
    "LightGCN((2 * 10**9), 4, 1)",
    "LightGCN(4, (2 * 10**9), 1)",
    "top_k(x, x, 2**28)",
]


@pytest.mark.parametrize("call", TOO_LARGE_FOR_THE_CAP)
def test_a_size_that_does_not_fit_fails_to_allocate(call, outcomes):
    assert re.search("Unable to allocate|can't allocate memory", outcomes[call])


@pytest.mark.parametrize("call", [call for call in CASES if call not in TOO_LARGE_FOR_THE_CAP])
def test_an_absurd_size_is_refused(call, outcomes):
    assert re.match(r"(ValueError|IndexError|MemoryError): .*\d", outcomes[call])
    assert not re.search("Unable to allocate|Allocation failed", outcomes[call])


if __name__ == "__main__":
    names = {}
    exec(SETUP, names)
    print(json.dumps({call: outcome(call, names) for call in CASES}))
