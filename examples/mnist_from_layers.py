"""The ChebNet paper's graph CNN, built from layers. Usage: python mnist.py FOLDER_OF_IDX_FILES"""

import gzip
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_spectral import Hierarchy
from pyg_spectral.nn import ChebConv, CoarsenedPool
from pyg_spectral.utils import coarsen, grid_graph


class Net(nn.Module):
    def __init__(self, hierarchy: Hierarchy, K: int) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        self.convs = nn.ModuleList([ChebConv(1, 32, K), ChebConv(32, 64, K)])
        self.pool = CoarsenedPool(size=4)
        self.head = nn.Sequential(
            nn.Linear(64 * hierarchy.sizes[4], 512), nn.ReLU(), nn.Dropout(), nn.Linear(512, 10)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = images.flatten(1).unsqueeze(2)  # [B, N, 1]: all images share one graph
        for conv, level in zip(self.convs, (0, 2), strict=True):
            x = conv(x, *self.hierarchy.graph(level))
            x = self.pool(x, self.hierarchy, level).relu()
        return self.head(x.flatten(1))


def train_chebnet(train: tuple, test: tuple, epochs: int, K: int = 25) -> None:
    images, labels = train
    model = Net(coarsen(*grid_graph(images.size(1)), levels=4), K)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for epoch in range(1, epochs + 1):
        model.train()
        for batch in torch.randperm(len(labels)).split(100):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            guesses = torch.cat([model(part).argmax(1) for part in test[0].split(100)])
        print(f"epoch {epoch}: test accuracy {(guesses == test[1]).float().mean():.2%}")


def read(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def numbers(kind: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    return numbers("images-idx3", 16).view(-1, 28, 28) / 255, numbers("labels-idx1", 8).long()


if __name__ == "__main__":
    torch.manual_seed(0)
    folder = Path(sys.argv[1])
    train_chebnet(read(folder, "train"), read(folder, "t10k"), epochs=2)
