"""A CoMA autoencoder on deformed tori, with cotangent Laplacians and given sampling matrices."""

import argparse

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.utils import get_mesh_laplacian

from pyg_spectral import GraphOperator
from pyg_spectral.nn import ChebConv, CoarsenedPool, CoarsenedUnpool
from pyg_spectral.utils import lambda_max, rescale_laplacian

SIDES = 48, 24, 12, 6  # Each level's mesh has side x side vertices.
SPREAD = 0.1  # of the vertices around the template's


def torus(side: int, bumps: Tensor | None = None) -> Tensor:
    """Return `[N, 3]` vertices, or `[B, N, 3]` of tori that are deformed by `[B, 4]` amplitudes."""
    u, v = torch.cartesian_prod(*[torch.arange(side) * 2 * torch.pi / side] * 2).t()
    a, b, c, d = torch.zeros(4) if bumps is None else bumps.t()[..., None]
    tube = 0.4 + 0.08 * a * (3 * u).cos() + 0.08 * b * (2 * v).sin()
    radius = 1 + 0.2 * c * (2 * u).cos() + tube * v.cos()
    height = tube * v.sin() + 0.25 * d * (2 * u).sin()
    return torch.stack([radius * u.cos(), radius * u.sin(), height], dim=-1)


def faces(side: int) -> Tensor:
    a = torch.arange(side * side).view(side, side)
    b, c, d = a.roll(-1, 0), a.roll(-1, 1), a.roll((-1, -1), (0, 1))
    return torch.cat([torch.stack([a, b, d]), torch.stack([a, d, c])], dim=1).flatten(1)


def cotangent_laplacian(side: int) -> GraphOperator:
    edge_index, entries = get_mesh_laplacian(torus(side), faces(side))
    laplacian = edge_index, -entries  # PyG's has negative eigenvalues.
    bound = lambda_max(*laplacian, normalization="laplacian")
    return GraphOperator(*rescale_laplacian(*laplacian, bound))


def sampling_matrices(side: int) -> tuple[Tensor, Tensor]:
    """Down keeps every other vertex, and up interpolates between those that were kept."""
    keep = torch.eye(side)[::2]
    interpolate = (keep + (keep.roll(1, 1) + keep.roll(-1, 1)) / 2).t().contiguous()
    return tuple(
        torch.kron(m.contiguous(), m.contiguous()).to_sparse() for m in (keep, interpolate)
    )


class Autoencoder(nn.Module):
    def __init__(self, width: int = 16, code: int = 8) -> None:
        super().__init__()
        self.laplacians = [cotangent_laplacian(side) for side in SIDES[:-1]]
        self.downs, self.ups = zip(*map(sampling_matrices, SIDES[:-1]), strict=True)
        self.encoder = nn.ModuleList(ChebConv(n, width, 6, "rescaled") for n in (3, width, width))
        self.decoder = nn.ModuleList(ChebConv(width, n, 6, "rescaled") for n in (3, width, width))
        for weight in (*self.encoder.parameters(), *self.decoder.parameters()):
            weight.data /= 6**0.5  # On a smooth signal all six terms add up.
        coarsest = SIDES[-1] ** 2 * width
        self.bottleneck = nn.Sequential(nn.Linear(coarsest, code), nn.Linear(code, coarsest))
        self.pool, self.unpool = CoarsenedPool(), CoarsenedUnpool()

    def forward(self, offsets: Tensor) -> Tensor:
        x = offsets / SPREAD
        for conv, laplacian, down in zip(self.encoder, self.laplacians, self.downs, strict=True):
            x = self.pool(F.elu(conv(x, laplacian)), down)
        x = self.bottleneck(x.flatten(1)).view_as(x)
        for level in reversed(range(len(self.ups))):
            x = self.decoder[level](self.unpool(F.elu(x), self.ups[level]), self.laplacians[level])
        return x * SPREAD


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    steps = parser.parse_args().steps
    torch.manual_seed(0)
    model, template = Autoencoder(), torus(SIDES[0])
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for _ in range(steps):
        offsets = torus(SIDES[0], 2 * torch.rand(16, 4) - 1) - template  # [B, N, 3] on one mesh
        optimizer.zero_grad()
        F.mse_loss(model(offsets), offsets).backward()
        optimizer.step()
        schedule.step()

    shapes = torus(SIDES[0], 2 * torch.rand(64, 4) - 1)
    decoded = model(shapes - template).detach() + template
    errors = ((guess - shapes).norm(dim=-1).mean() for guess in (template, decoded))
    print("mean vertex error: {:.3f} for the template, {:.3f} decoded".format(*errors))
    figure, axes = plt.subplots(2, 3, subplot_kw={"projection": "3d"}, layout="constrained")
    for row, meshes, title in zip(axes, (shapes, decoded), ("input", "decoded"), strict=True):
        for ax, mesh in zip(row, meshes, strict=False):
            ax.plot_trisurf(*mesh.t().numpy(), triangles=faces(SIDES[0]).t(), cmap="viridis")
            ax.set(title=title, aspect="equal")
            ax.set_axis_off()
    figure.savefig("mesh_autoencoder.png")
