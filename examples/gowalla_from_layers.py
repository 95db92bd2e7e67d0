"""LightGCN built from layers, as a start for your own model. Usage: python SCRIPT [FOLDER]"""

import sys

import torch
from torch import Tensor

from pyg_spectral import GraphOperator
from pyg_spectral.datasets import Gowalla
from pyg_spectral.nn import LightGCNConv
from pyg_spectral.recommend import TripleSampler, bpr_loss, top_k
from pyg_spectral.utils import bipartite_adjacency

if __name__ == "__main__":
    torch.manual_seed(0)
    dataset = Gowalla(sys.argv[1] if len(sys.argv) > 1 else "data/gowalla")
    train, (test_users, test_items) = dataset.train, dataset.test.pairs
    sides = train.num_users, train.num_items
    graph = GraphOperator(*bipartite_adjacency(train.pairs, *sides), train.num_nodes)
    conv, sampler = LightGCNConv(normalize=False), TripleSampler(train)
    table = torch.nn.Parameter(0.1 * torch.randn(train.num_nodes, 64))
    optimizer = torch.optim.Adam([table], 3e-3, fused=True)

    def embed() -> tuple[Tensor, ...]:
        total = table
        for _ in range(3):
            total = conv(total, graph) + table
        return (total / 4).split(sides)

    for epoch in range(1, 6):
        for _ in range(0, len(train), 8192):
            (user, liked, unseen), (users, items) = sampler.sample(8192), embed()
            scores = (users[user] * items[torch.stack([liked, unseen[:, 0]])]).sum(-1)
            optimizer.zero_grad()
            bpr_loss(*scores).backward()
            optimizer.step()
        _, best = top_k(*embed(), k=20, exclude=train.pairs)
        hits = (best[test_users] == test_items[:, None]).any(1)
        recall = (test_users.bincount(hits) / test_users.bincount()).nanmean()
        print(f"epoch {epoch}: Recall@20 {recall:.4f}")
