"""Recommend with no training: two published graph filters, and one tuned on held-out pairs."""

import argparse
import time

import torch

from pyg_spectral import datasets
from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import GraphFilterCF, Interactions, evaluate, fit


def trained_lightgcn(train: Interactions) -> LightGCN:
    """Find the best number of epochs on a tenth of the pairs, then train that long on all."""
    rest, valid = train.split_by_user(0.1)
    first, final = (LightGCN(train.num_nodes, 64, 3) for _ in range(2))
    history = fit(first, rest, 1000, lr=3e-3, valid=valid, validate_every=10, patience=15)
    fit(final, train, int(max(history, key=lambda row: row.get("recall@20", 0))["epoch"]), lr=3e-3)
    return final


MODELS = {
    "gfcf": lambda train: GraphFilterCF.gfcf().fit(train),
    "chebycf": lambda train: GraphFilterCF.chebycf().fit(train),
    "tune": GraphFilterCF.tune,
    "lightgcn": trained_lightgcn,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["Gowalla", "Yelp2018", "AmazonBook", "LastFM"])
    parser.add_argument("--root", help="the data set's folder; filled if empty")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["gfcf", "chebycf", "tune"])
    args = parser.parse_args()

    torch.manual_seed(0)
    data = getattr(datasets, args.dataset)(args.root or f"data/{args.dataset.lower()}")
    for name in args.models:
        start = time.perf_counter()
        model = MODELS[name](data.train)
        seconds, result = time.perf_counter() - start, evaluate(model, data.train, data.test)
        print(
            f"{name}: Recall@20 / NDCG@20 {result['recall@20']:.4f} / {result['ndcg@20']:.4f}, "
            f"fitted in {seconds:.0f} s\n  {model}"
        )
