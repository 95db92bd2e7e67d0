"""A DeepSphere U-Net that finds faint discs in noisy maps of the sphere.

The pixels are nested as HEALPix's are: pixels 4i to 4i + 3 are the children of pixel i.
"""

import argparse

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral import Hierarchy
from pyg_spectral.nn import ChebConv, CoarsenedPool, CoarsenedUnpool
from pyg_spectral.utils import knn_graph, lambda_max, laplacian, rescale_laplacian


def nested_pixels(splits: int) -> Tensor:
    """Return the centres of an octahedron's faces, after each is split in four again and again."""
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3).diag_embed()
    for _ in range(splits):
        middles = F.normalize(corners + corners.roll(1, 1), dim=-1)
        outer = torch.stack([corners, middles, middles.roll(-1, 1)], dim=2)
        corners = torch.cat([outer, middles[:, None]], dim=1).flatten(0, 1)
    return F.normalize(corners.sum(1))


def rescaled_laplacian(pixels: Tensor) -> tuple[Tensor, Tensor]:
    graph = knn_graph(pixels, k=8)
    return rescale_laplacian(*laplacian(*graph), lambda_max(*graph))


class UNet(nn.Module):
    def __init__(self, hierarchy: Hierarchy, width: int = 16) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        self.down = nn.ModuleList(ChebConv(n, width, 3, "rescaled") for n in (1, width, width))
        self.up = nn.ModuleList(ChebConv(2 * width, n, 3, "rescaled") for n in (1, width))
        self.pool, self.unpool = CoarsenedPool(4, "mean"), CoarsenedUnpool(4)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level, conv in enumerate(self.down):
            x = self.pool(x, self.hierarchy, level - 1) if level else x
            skips.append(x := conv(x, *self.hierarchy.graph(level)).relu())
        for level in reversed(range(len(self.up))):
            x = torch.cat([self.unpool(x.relu(), self.hierarchy, level + 1), skips[level]], dim=-1)
            x = self.up[level](x, *self.hierarchy.graph(level))
        return x


def generated_maps(pixels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return noisy `[count, N, 1]` maps, and the masks of their five discs."""
    centres = F.normalize(torch.randn(count, 3, 5), dim=1)
    masks = (pixels @ centres > 0.93).any(-1, keepdim=True).float()
    return masks + torch.randn_like(masks), masks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    pixels, *coarser = (nested_pixels(splits) for splits in (5, 4, 3))
    graphs = [rescaled_laplacian(level) for level in (pixels, *coarser)]
    model = UNet(Hierarchy.from_clusters([4, 4], graphs=graphs))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(steps):
        maps, masks = generated_maps(pixels, 4)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(model(maps), masks).backward()
        optimizer.step()

    maps, masks = generated_maps(pixels, 16)
    found = model(maps).detach() > 0
    print(f"intersection over union: {(found * masks).sum() / found.maximum(masks).sum():.2f}")
    longitude, latitude = torch.atan2(pixels[:, 1], pixels[:, 0]), pixels[:, 2].asin()
    figure, axes = plt.subplots(3, subplot_kw={"projection": "mollweide"}, layout="constrained")
    for ax, (title, values) in zip(
        axes, {"map": maps, "discs": masks, "found": found}.items(), strict=True
    ):
        ax.scatter(longitude, latitude, s=3, c=values[0, :, 0].float())
        ax.set(title=title, xticks=[], yticks=[])
    figure.savefig("sphere_unet.png")
