"""Denoise a generated signal on the Minnesota roads, from PyGSP's `minnesota.mat`.

That file is in PyGSP's folder `pygsp/data/pointclouds`.
"""

import argparse

import scipy.io
import torch
import torch.nn.functional as F
from matplotlib import pyplot
from torch_geometric.utils import from_scipy_sparse_matrix

from pyg_spectral import plot, responses
from pyg_spectral.utils import inverse_spectral_filter, spectral_filter

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a MATLAB file with an adjacency A and coordinates xy")
    parser.add_argument("--picture", default="denoising.png")
    args = parser.parse_args()

    torch.manual_seed(0)
    roads = scipy.io.loadmat(args.path)
    edge_index, pos = from_scipy_sparse_matrix(roads["A"])[0], torch.tensor(roads["xy"]).float()
    centred = (pos - pos.mean(0)) / pos.std(0)
    clean = torch.sin(2 * centred[:, :1] + centred[:, 1:]).sign()
    noisy = clean + 0.5 * torch.randn_like(clean)

    bank, options = responses.meyer(5), {"normalization": None}
    smooth, *details = spectral_filter(noisy, edge_index, bank, **options)
    shrunk = torch.stack([smooth, *(F.softshrink(detail, 0.3) for detail in details)])
    signals = {
        "noisy": noisy,
        "Tikhonov": spectral_filter(noisy, edge_index, responses.tikhonov(1.5), **options),
        "wavelet shrinkage": inverse_spectral_filter(shrunk, edge_index, bank, **options),
    }
    figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    for ax, (name, signal) in zip(axes, signals.items(), strict=True):
        title = f"{name}: squared error {F.mse_loss(signal, clean):.3f}"
        plot.signal(signal, pos, edge_index, ax, cmap="coolwarm", vmin=-2, vmax=2).set_title(title)
        print(title)
    figure.savefig(args.picture, dpi=80)
