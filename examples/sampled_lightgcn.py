"""Train LightGCN on sampled neighbourhoods, for a graph too large to propagate whole.

PyG's `LinkNeighborLoader` needs the extra `sparse`.
"""

import argparse

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader

from pyg_spectral import GraphOperator
from pyg_spectral.datasets import generated_interactions
from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import Interactions, TripleSampler, bpr_loss, evaluate
from pyg_spectral.utils import bipartite_adjacency


def whole_graph(train: Interactions) -> Data:
    """The weights are normalised here, once: a sample's own degrees would be wrong."""
    edge_index, weight = bipartite_adjacency(train.pairs, train.num_users, train.num_items)
    degree = edge_index[1].bincount(minlength=train.num_nodes)
    return Data(None, edge_index, edge_weight=weight, degree=degree, num_nodes=train.num_nodes)


def sampled_scores(model: LightGCN, batch: Data) -> Tensor:
    """Score a batch's pairs. With every neighbour sampled, that equals the whole graph's result."""
    target = batch.edge_index[1]
    sampled = target.bincount(minlength=batch.num_nodes)
    weight = batch.edge_weight * (batch.degree / sampled)[target]  # Each stands for those left out.
    graph = GraphOperator(batch.edge_index, weight, batch.num_nodes)
    x = model.embedding(batch.n_id)
    final = model.alpha[0] * x
    for alpha, conv in zip(model.alpha[1:], model.convs, strict=True):
        x = conv(x, graph)
        final = final + alpha * x
    users, items = final[batch.edge_label_index]
    return (users * items).sum(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    torch.manual_seed(0)
    train, test = generated_interactions().split_by_user(0.2)
    data, sampler = whole_graph(train), TripleSampler(train)
    model = LightGCN(train.num_nodes, embedding_dim=64, num_layers=2, normalize=False)
    model.embedding.sparse = True  # A step then touches only the sampled nodes' rows.
    optimizer = torch.optim.SparseAdam(model.parameters(), 0.02)
    for _ in range(args.epochs):
        users, items, unseen = sampler.sample(len(train))
        targets = torch.stack([items, unseen[:, 0]], dim=1).flatten() + train.num_users
        pairs = torch.stack([users.repeat_interleave(2), targets])  # liked, unseen, liked, ...
        for batch in LinkNeighborLoader(data, [10, 10], pairs, batch_size=4096):
            optimizer.zero_grad()
            bpr_loss(*sampled_scores(model, batch).view(-1, 2).t()).backward()
            optimizer.step()
    print(f"Recall@20 {evaluate(model, train, test)['recall@20']:.3f}")
