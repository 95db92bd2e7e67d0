"""What the first call ever costs, and what each later process adds to PyG's import."""

import os
import subprocess
import sys
import tempfile

_PROGRAM = """
import time, torch, torch_geometric.nn
x, edge_index = torch.randn(20_000, 32, requires_grad=True), torch.randint(20_000, (2, 200_000))
torch_geometric.nn.ChebConv(32, 32, 3)(x, edge_index).sum().backward()  # torch's own first call
start = time.perf_counter()
from pyg_spectral.nn import ChebConv
conv = ChebConv(32, 32, 3)
for _ in range(2):
    conv(x, edge_index).sum().backward()
print(time.perf_counter() - start)
"""


def measure(processes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-c", _PROGRAM], {**os.environ, "NUMBA_CACHE_DIR": cache}
        first, *later = (
            float(subprocess.check_output(command, env=env)) for _ in range(1 + processes)
        )
    return {
        "import and two steps, first process ever (target 15)": first,
        "import and two steps, later process (target 1)": min(later),
    }
