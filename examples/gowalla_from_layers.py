"""LightGCN, built from layers. Usage: python gowalla.py FOLDER_WITH_TRAIN_AND_TEST_TXT"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral import GraphOperator
from pyg_spectral.nn import LightGCNConv
from pyg_spectral.utils import bipartite_adjacency


def train_lightgcn(train: Tensor, test: Tensor, epochs: int, lr: float = 0.003) -> None:
    num_users, num_items = (torch.cat([train, test], dim=1).amax(1) + 1).tolist()
    graph = GraphOperator(*bipartite_adjacency(train, num_users, num_items), num_users + num_items)
    conv = LightGCNConv(normalize=False)
    table = torch.nn.Parameter(0.1 * torch.randn(num_users + num_items, 64))
    optimizer = torch.optim.Adam([table], lr, fused=True)

    def embed() -> tuple[Tensor, Tensor]:
        total = table
        for _ in range(3):
            total = conv(total, graph) + table
        return (total / 4).split([num_users, num_items])

    for epoch in range(1, epochs + 1):
        for batch in torch.randperm(train.size(1)).split(8192):
            user, liked = train[:, batch]
            users, items = embed()
            difference = items[torch.randint_like(liked, num_items)] - items[liked]
            optimizer.zero_grad()
            F.softplus((users[user] * difference).sum(1)).mean().backward()
            optimizer.step()
        with torch.no_grad():
            print(f"epoch {epoch}: Recall@20 {recall(*embed(), train, test):.4f}")


def recall(users: Tensor, items: Tensor, train: Tensor, test: Tensor) -> float:
    best = []
    for start in range(0, len(users), 1024):
        scores = users[start : start + 1024] @ items.t()
        user, item = train[:, (train[0] >= start) & (train[0] < start + 1024)]
        scores[user - start, item] = -torch.inf
        best.append(scores.topk(20).indices)
    hits = (torch.cat(best)[test[0]] == test[1, :, None]).any(1)
    return float((test[0].bincount(hits) / test[0].bincount()).nanmean())


def read(path: Path) -> Tensor:
    lines = [[int(word) for word in line.split()] for line in path.read_text().splitlines()]
    return torch.tensor([(ids[0], item) for ids in lines for item in ids[1:]]).t()


if __name__ == "__main__":
    torch.manual_seed(0)
    folder = Path(sys.argv[1])
    train_lightgcn(read(folder / "train.txt"), read(folder / "test.txt"), epochs=5)
