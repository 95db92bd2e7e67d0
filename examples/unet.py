"""A graph U-Net that denoises signals on a point cloud.

Pass PyGSP's `bunny.mat` for the Stanford bunny; without it, the points are a generated sphere.
"""

import sys

import scipy.io
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral import Hierarchy
from pyg_spectral.nn import ChebConv, CoarsenedPool, CoarsenedUnpool
from pyg_spectral.utils import coarsen, knn_graph


class UNet(nn.Module):
    def __init__(self, hierarchy: Hierarchy, width: int = 16) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        self.down = nn.ModuleList(ChebConv(ins, width, K=3) for ins in (1, width, width))
        self.up = nn.ModuleList(ChebConv(2 * width, outs, K=3) for outs in (width, 1))
        self.pool, self.unpool = CoarsenedPool(4, "mean"), CoarsenedUnpool(4)

    def forward(self, x: Tensor) -> Tensor:
        skips = {}
        for conv, level in zip(self.down, (0, 2, 4), strict=True):
            x = skips[level] = conv(x, *self.hierarchy.graph(level)).relu()
            x = self.pool(x, self.hierarchy, level) if level < 4 else x
        for conv, level in zip(self.up, (2, 0), strict=True):
            x = torch.cat([self.unpool(x.relu(), self.hierarchy, level + 2), skips[level]], dim=-1)
            x = conv(x, *self.hierarchy.graph(level))
        return x


def generated_signals(pos: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return noisy and clean `[count, N, 1]` signals that are +1 or -1 in wavy bands."""
    clean = torch.sin(pos @ torch.randn(count, 3, 1) + 6 * torch.rand(count, 1, 1)).sign()
    return clean + torch.randn_like(clean), clean


if __name__ == "__main__":
    torch.manual_seed(0)
    if len(sys.argv) > 1:
        pos = torch.tensor(scipy.io.loadmat(sys.argv[1])["bunny"]).float()
    else:
        pos = F.normalize(torch.randn(1000, 3))
    pos = (pos - pos.mean(0)) / pos.std(0).mean()
    model = UNet(coarsen(*knn_graph(pos, k=8), levels=4))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        noisy, clean = generated_signals(pos, 8)
        optimizer.zero_grad()
        F.mse_loss(model(noisy), clean).backward()
        optimizer.step()
    noisy, clean = generated_signals(pos, 64)
    print(
        f"squared error {F.mse_loss(noisy, clean):.2f} before, "
        f"{F.mse_loss(model(noisy), clean):.2f} after"
    )
