import stat
import sys

import pytest

from pyg_spectral.recommend import Recommender, fit
from pyg_spectral.recommend.storage import replacing
from tests.reference import UI_PAIRS, ui_model

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
writers = pytest.mark.parametrize(
    "write",
    [
        lambda path, _: Recommender(ui_model(), UI_PAIRS).save(path),
        lambda path, epochs: fit(ui_model(), UI_PAIRS, epochs, checkpoint=path, progress=False),
    ],
    ids=["recommender", "checkpoint"],
)


@writers
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440], ids=oct)
def test_a_replaced_file_keeps_its_mode(write, mode, tmp_path):
    write(path := tmp_path / "model.pt", 1)
    path.chmod(mode)
    first = path.stat().st_ino
    write(path, 2)
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_ino != first) == (mode, True)


@writers
def test_a_save_clears_what_a_killed_one_left(write, tmp_path):
    (tmp_path / ".model[1].pt.0123abcd.partial").write_bytes(b"half")
    (other := tmp_path / ".other.pt.0123abcd.partial").touch()
    write(path := tmp_path / "model[1].pt", 1)
    assert set(tmp_path.iterdir()) == {path, other}


def test_a_save_in_progress_is_private_and_left_alone(tmp_path):
    (path := tmp_path / "model.pt").write_text("old")
    with replacing(path) as slow:
        slow.write_text("slow")
        assert stat.S_IMODE(slow.stat().st_mode) == 0o600
        with replacing(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["slow"]
