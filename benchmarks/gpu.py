"""The GPU tests, then a LightGCN step and a ChebNet step on each back end."""

import subprocess
import sys
from collections.abc import Iterator

import torch
import torch_geometric.nn as pyg

from benchmarks import chebnet, inputs
from benchmarks.harness import HEADER, OURS, Race, format_row, median_seconds
from benchmarks.recommend import Setting, nearly_agree
from pyg_spectral import set_backend

_ON_CSR = "tuned PyTorch on CSR"


def lightgcn_step(device: str, source) -> Race:
    setting = Setting(None, source, device)
    plain = setting.pyg_loop(setting.model(pyg.LightGCN), setting.edge_index, l2=0.5e-4)
    rivals = {"PyG": (plain, 10), _ON_CSR: (setting.tuned_pytorch(on_csr=True), 2)}
    return Race(f"a step of fit, {setting.name}", setting.step_of_fit(), rivals, nearly_agree)


def chebnet_step(device: str, batch_size: int) -> Race:
    race = chebnet.step(None, device, batch_size)
    race.rivals = {
        "PyG": (race.rivals["PyG"][0], 10),
        _ON_CSR: (race.rivals["tuned PyTorch"][0], 2),
    }
    return race


def rows(
    device: str, source=inputs.gowalla, batch_size: int = 100, rounds: int = 50
) -> Iterator[str]:
    for race in (lightgcn_step(device, source), chebnet_step(device, batch_size)):
        race.rounds = rounds
        ms = {name: 1e3 * seconds for name, seconds in median_seconds(race).items()}
        for rival, (_, target) in race.rivals.items():
            figures = {"ours": ms[OURS], "theirs": ms[rival], "ratio": ms[rival] / ms[OURS]}
            yield format_row(
                {"work": race.title, "rival": rival, "unit": "ms", "target": target, **figures}
            )


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA device. Without one, `make test` runs the kernels interpreted.")
    failed = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/gpu"]).returncode
    for backend in ("portable", "triton"):
        set_backend(backend)
        print(f"\n{backend}: {torch.cuda.get_device_name()}, torch {torch.__version__}\n\n{HEADER}")
        for row in rows("cuda"):
            print(row, flush=True)
    sys.exit(failed)
