"""Classify the rows of a table by a ChebNet on a graph of its columns.

Pass a CSV of numbers with a header, whose last column is the class; without one, this uses
scikit-learn's breast cancer table.

It needs the extra `examples`.
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer

from pyg_spectral.nn import ChebNet
from pyg_spectral.utils import coarsen, knn_graph

if __name__ == "__main__":
    torch.manual_seed(0)
    if len(sys.argv) > 1:
        table = np.loadtxt(
            sys.argv[1], str, delimiter=",", skiprows=1, quotechar='"', comments=None
        )
        features, classes = table[:, :-1].astype(float), table[:, -1]
    else:
        features, classes = load_breast_cancer(return_X_y=True)
    x, y = torch.tensor(features).float(), torch.tensor(np.unique(classes, return_inverse=True)[1])
    train, test = torch.randperm(len(y)).tensor_split([4 * len(y) // 5])

    # The scaling and the graph come from the training rows alone.
    x = x[:, x[train].std(0) > 0]
    x = (x - x[train].mean(0)) / x[train].std(0)
    hierarchy = coarsen(*knn_graph(x[train].t(), k=5, metric="cosine"), levels=1)
    model = ChebNet(
        hierarchy, 1, int(y.max()) + 1, channels=[16], K=3, pool_sizes=2, dense_sizes=[64]
    )

    x, optimizer = x.unsqueeze(2), torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(20):
        for batch in train[torch.randperm(len(train))].split(32):
            optimizer.zero_grad()
            F.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    print(f"test accuracy {(model.eval()(x[test]).argmax(1) == y[test]).float().mean():.1%}")
