import sys

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from pyg_spectral import plot
from pyg_spectral.nn import ChebConv, LanczosConv, SplineFilterConv
from pyg_spectral.utils import coarsen, fourier_basis, grid_graph

GRAPH = grid_graph(5)
HIERARCHY, POS = coarsen(*GRAPH, levels=2), torch.rand(25, 3)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_spectrum(ax):
    assert plot.spectrum(HIERARCHY, ax=ax) is ax
    assert [len(line.get_ydata()) for line in ax.lines] == HIERARCHY.sizes
    assert np.allclose(ax.lines[0].get_ydata(), fourier_basis(*GRAPH)[0])


def test_clusters_share_a_colour(ax):
    colours = plot.clusters(HIERARCHY, POS, 2, ax).collections[-1].get_facecolors()
    cluster = HIERARCHY.cluster(0, 2).numpy()
    assert ((colours[:, None] == colours).all(2) == (cluster[:, None] == cluster)).mean() > 0.9


def test_signal(ax):
    x = torch.rand(25, 1, requires_grad=True)
    edges, dots = plot.signal(x, POS, GRAPH[0], ax).collections
    assert len(edges.get_segments()) == GRAPH[0].size(1)
    assert np.allclose(dots.get_array(), x.detach().flatten())
    with pytest.raises(ValueError, match="one channel"):
        plot.signal(POS, POS, ax=ax)


def test_response(ax):
    conv = ChebConv(1, 1, 2)
    conv.lins[0].weight.data.fill_(0), conv.lins[1].weight.data.fill_(1)
    x, y = plot.response(conv, ax=ax).lines[0].get_data()
    assert np.allclose(y, x - 1, atol=1e-6)
    assert len(plot.response(SplineFilterConv(2, 9, 4, *GRAPH), ax=ax).lines) == 1 + 8
    with pytest.raises(TypeError, match="no fixed"):
        plot.response(LanczosConv(1, 1, 2), ax=ax)


def test_history(ax):
    records = [{"epoch": 1, "loss": 3.0}, {"epoch": 2, "loss": 2.0, "recall@20": 0.5}]
    loss, recall = plot.history(records, ["loss", "recall@20"], ax).lines
    assert (loss.get_xydata().tolist(), recall.get_xydata().tolist()) == (
        [[1, 3], [2, 2]],
        [[2, 0.5]],
    )


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="plot"):
        plot.history([{"loss": 1.0}])
