"""Train on Gowalla, and print Recall@20 and NDCG@20 beside the published figures."""

import argparse
import time

import torch

from pyg_spectral.datasets import Gowalla
from pyg_spectral.nn import NGCF, LightGCN
from pyg_spectral.recommend import evaluate, fit

# name: the model, its published figures, and the arguments of `fit`
RECIPES = {
    "fast": (
        LightGCN,
        ".1823 / .1555",
        {"epochs": 600, "batch_size": 65_536, "lr": 0.02, "decay": 0.5, "num_negatives": 2},
    ),
    "paper": (LightGCN, ".1823 / .1555", {"epochs": 1000, "batch_size": 2048, "lr": 1e-3}),
    "ngcf": (
        NGCF,
        ".1569 / .1327",
        {"epochs": 40, "batch_size": 16_384, "lr": 3e-3, "decay": 0.5, "l2": 1e-5},
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data/gowalla", help="Gowalla's folder; filled if empty")
    parser.add_argument("--recipe", choices=RECIPES, default="fast")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--checkpoint", help="a file to save to and resume from")
    args = parser.parse_args()

    torch.manual_seed(0)
    dataset, (kind, published, recipe) = Gowalla(args.root), RECIPES[args.recipe]
    model, start = kind(dataset.train.num_nodes, 64, 3), time.perf_counter()
    recipe = {**recipe, "epochs": args.epochs or recipe["epochs"]}
    fit(model, dataset.train, **recipe, checkpoint=args.checkpoint, checkpoint_every=10)
    result = evaluate(model, dataset.train, dataset.test)
    print(
        f"{args.recipe}, {recipe['epochs']} epochs, {(time.perf_counter() - start) / 60:.1f} "
        f"minutes: Recall@20 / NDCG@20 {result['recall@20']:.4f} / {result['ndcg@20']:.4f} "
        f"(published {published})"
    )
