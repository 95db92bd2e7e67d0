"""Long runs: they leak nothing, and Ctrl-C stops them whole."""

import gc
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

from pyg_spectral.nn import ChebConv, LightGCN
from pyg_spectral.recommend import Recommender, fit
from tests.reference import clustered


def test_ten_thousand_steps_on_changing_graphs_leak_nothing():
    conv, model = ChebConv(4, 4, 2), LightGCN(300, 4, 1)

    def steps(count):
        for step in range(count):
            size = 200 + step % 100
            edges = torch.randint(size, (2, 1000))
            out = conv(torch.randn(size, 4), edges) if step % 2 else model(edges, edges[:, :9])
            out.sum().backward()
        gc.collect()
        return len(gc.get_objects()), psutil.Process().memory_info().rss

    before, after = steps(500), steps(10_000)
    assert after[0] - before[0] < 1000
    assert after[1] - before[1] < 20e6  # Keeping each graph would take 200 MB.


ENDLESS = """
import sys
from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import fit
from tests.reference import clustered
fit(LightGCN(200, 512, 2), clustered(), 10**6, checkpoint=sys.argv[1], progress=False)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_training_and_leaves_the_checkpoint_whole(tmp_path, pytestconfig):
    path = tmp_path / "run.pt"
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", handled + ENDLESS, path]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stderr=subprocess.PIPE) as child:
        try:
            while not path.exists() and child.poll() is None:
                time.sleep(0.05)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[1].strip().endswith(b"KeyboardInterrupt")
        finally:
            child.kill()
    assert list(tmp_path.iterdir()) == [path]
    done = len(torch.load(path)["run"]["history"])
    history = fit(LightGCN(200, 512, 2), clustered(), done + 1, checkpoint=path, progress=False)
    assert len(history) == done + 1


def test_a_flipped_bit_is_named_or_changes_nothing(tmp_path):
    path, recommender = tmp_path / "model.pt", Recommender(LightGCN(200, 8, 2), clustered())
    recommender.save(path)
    whole, expected, refusals = path.read_bytes(), recommender.recommend_many(range(120)), []
    for place in [*range(0, len(whole), 97), *range(len(whole) - 700, len(whole))]:  # the index too
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            assert Recommender.load(path).recommend_many(range(120)) == expected
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert all(str(path) in message for message in refusals)


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_FSIZE")
def test_a_full_disk_is_named_and_keeps_the_old_file(tmp_path):
    path, recommender = tmp_path / "model.pt", Recommender(LightGCN(200, 8, 2), clustered())
    recommender.save(path)
    whole, process = path.read_bytes(), psutil.Process()
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (500, before[1]))
    try:
        with pytest.raises(OSError, match=r"model\.pt"):
            recommender.save(path)
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]
