"""Draw the manual's pictures from scikit-learn's digits. Usage: python pictures.py [FILE]"""

import sys

import torch
from matplotlib import pyplot
from quickstart import digits_chebnet

from pyg_spectral import plot
from pyg_spectral.utils import coarsen, fourier_basis, grid_graph

if __name__ == "__main__":
    torch.manual_seed(0)
    figure, axes = pyplot.subplots(2, 3, figsize=(12, 7), layout="constrained")
    graph = grid_graph(16)
    hierarchy = coarsen(*graph, levels=4)
    pos = torch.cartesian_prod(-torch.arange(16), torch.arange(16)).flip(1)
    model, history = digits_chebnet()

    plot.spectrum(hierarchy, ax=axes[0, 0]).set_title("spectrum: a 16 x 16 grid")
    plot.clusters(hierarchy, pos, level=3, ax=axes[0, 1]).set_title("clusters: its level 3")
    mode = fourier_basis(*graph, k=9)[1][:, 8]
    plot.signal(mode, pos, graph[0], axes[0, 2], cmap="coolwarm").set_title(
        "signal: a Fourier mode"
    )
    plot.response(model.convs[0], ax=axes[1, 0]).set_title("response: filters learned on digits")
    plot.history(history, "loss", axes[1, 1]).set_title("history: training loss")
    plot.history(history, "accuracy", axes[1, 2]).set_title("history: test accuracy")
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "plots.png", dpi=80)
