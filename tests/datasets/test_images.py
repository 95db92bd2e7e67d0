import pytest
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from pyg_spectral.datasets import MNIST, FashionMNIST
from pyg_spectral.utils import grid_graph
from tests.reference import write_idx_files


@pytest.mark.parametrize("kind", [MNIST, FashionMNIST])
@pytest.mark.parametrize("place", ["server", "root", "raw"])
def test_images_become_signals_on_one_graph(kind, place, server, tmp_path, monkeypatch):
    monkeypatch.setattr(kind, "url", server[1])
    folder = {"server": server[0], "root": tmp_path, "raw": tmp_path / "raw"}[place]
    images, labels = write_idx_files(folder, pack=place != "raw")
    dataset = kind(tmp_path, train=False)
    assert_close(
        (dataset.x, dataset.y, dataset.graph),
        (images.view(24, 784, 1) / 255, labels, grid_graph(28)),
    )
    assert dataset[0].edge_index is dataset[1].edge_index
    part = dataset[5:8]
    batch = next(iter(DataLoader(part, batch_size=3)))
    assert_close((batch.x.view(3, 784, 1), batch.y, part.y), (part.x, labels[5:8], labels[5:8]))


@pytest.mark.parametrize("pack", [True, False])
def test_a_cut_file_is_named(pack, server, tmp_path, monkeypatch):
    monkeypatch.setattr(MNIST, "url", server[1])
    write_idx_files(tmp_path, pack=pack)
    path = next(tmp_path.glob("train-images*"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"train-images.* is damaged"):
        MNIST(tmp_path)
