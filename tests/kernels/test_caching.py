"""The machine code on disk is never stale, and never stops a program."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile

from pyg_spectral.kernels.cpu import caching

KERNEL = """
from pyg_spectral.kernels.cpu.runtime import kernel
import constant

@kernel
def shifted(x):
    return x + constant.VALUE
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Return a function that imports a kernel as a new process would, from some release."""
    (tmp_path / "probe.py").write_text(KERNEL)
    (tmp_path / "constant.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))

    def load(value):
        importlib.import_module("constant").VALUE = value
        monkeypatch.setattr(caching, "_SOURCES", bytes([value]))
        sys.modules.pop("probe", None)
        return importlib.import_module("probe").shifted

    return load


def test_the_stamp_covers_every_file_of_the_kernels(tmp_path):
    for source in Path(caching.__file__).parent.glob("*.py"):
        (tmp_path / source.name).write_bytes(source.read_bytes())
    before = caching.digest_of_sources(tmp_path)
    assert before == caching._SOURCES
    with (tmp_path / "vector.py").open("a") as file:
        file.write("\n")
    assert caching.digest_of_sources(tmp_path) != before


def test_code_is_reused_until_another_file_changes(fresh):
    for value, hits in [(1, 0), (1, 1), (2, 0), (2, 1)]:
        shifted = fresh(value)
        assert (shifted(10), len(shifted.stats.cache_hits)) == (10 + value, hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-90] + bytes(40) + b[-50:]],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_file_is_replaced(fresh, tmp_path, suffix, damage):
    fresh(1)(10)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert fresh(1)(10) == 11
    shifted = fresh(1)
    assert (shifted(10), len(shifted.stats.cache_hits)) == (11, 1)


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_full_disk_during_an_upgrade(fresh, monkeypatch, step):
    def fail(*_):
        raise OSError("No space left on device")

    fresh(1)(10)
    monkeypatch.setattr(IndexDataCacheFile, step, fail)
    assert [fresh(2)(10), fresh(2)(10), fresh(2)(0.5)] == [12, 12, 2.5]


WITHOUT_THE_COMPILER = """
import pytest, torch, pyg_spectral
args = torch.ones(2, 1), torch.tensor([[0, 1], [1, 0]])
with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
    pyg_spectral.nn.LGConv()(*args)
pyg_spectral.set_backend("portable")
assert pyg_spectral.nn.LGConv()(*args).tolist() == [[1], [1]]
"""


def test_a_disabled_compiler_is_named(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    subprocess.run([sys.executable, "-c", WITHOUT_THE_COMPILER], check=True, timeout=300)
