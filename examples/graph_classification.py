"""Classify graphs of different sizes through PyG's DataLoader: generated points on three shapes."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

from pyg_spectral.nn import ChebNet
from pyg_spectral.transforms import Coarsen, GaussianKNN


def generated_shape(kind: int) -> Data:
    """Return points on a sphere, a cube or an octahedron, turned at random."""
    points = F.normalize(torch.randn(int(torch.randint(60, 120, ())), 3), p=(2, torch.inf, 1)[kind])
    points = points @ torch.linalg.qr(torch.randn(3, 3)).Q
    radius = points.norm(dim=1, keepdim=True) * (1 + 0.03 * torch.randn(len(points), 1))
    return Data(x=10 * (radius / radius.mean() - 1), pos=points, y=torch.tensor([kind]))


if __name__ == "__main__":
    torch.manual_seed(0)
    prepare = Compose([GaussianKNN(k=6), Coarsen(levels=2)])
    graphs = [prepare(generated_shape(i % 3)) for i in range(450)]
    model = ChebNet(None, 1, 3, channels=[16, 32], K=4, pool_sizes=2, dense_sizes=[32], dropout=0.1)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(15):
        for batch in DataLoader(graphs[:360], batch_size=30, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
    test = next(iter(DataLoader(graphs[360:], batch_size=90)))
    print(f"test accuracy {(model.eval()(test).argmax(1) == test.y).float().mean():.1%}")
