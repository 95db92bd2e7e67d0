"""Reproduce the ChebNet paper's MNIST results, and print them beside the published ones."""

import argparse
import statistics
import time
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from pyg_spectral.datasets import MNIST
from pyg_spectral.nn import ChebNet
from pyg_spectral.utils import coarsen, replace_random_edges

GC10 = {"channels": [10], "pool_sizes": 1, "dense_sizes": []}
# name: the published accuracy, the model's options, and whether it runs on every seed
RUNS = {
    "chebyshev": (99.14, {}, True),
    "one-cycle": (None, {}, True),
    "gc10-fourier": (95.75, {**GC10, "filter": "fourier"}, False),
    "gc10-spline": (97.26, {**GC10, "filter": "spline"}, False),
    "gc10-chebyshev": (97.48, GC10, False),
    "fourier": (96.28, {"filter": "fourier"}, False),
    "spline": (97.15, {"filter": "spline"}, False),
    "random-graph": (95.39, {}, False),
}


class Recipe(NamedTuple):
    optimizer: torch.optim.Optimizer
    schedule: torch.optim.lr_scheduler.LRScheduler  # by step
    smoothing: float = 0.0  # of the labels
    shift: int = 0  # each training image moves by up to this many pixels


def paper_recipe(model: ChebNet, epochs: int, steps: int) -> Recipe:
    is_gc10 = len(model.dense) == 1
    groups = [
        {"params": [*model.convs.parameters(), *model.biases]},
        {"params": model.dense.parameters(), "weight_decay": 0 if is_gc10 else 5e-4},
    ]
    optimizer = torch.optim.SGD(groups, 0.02, momentum=0.9, fused=True)
    # Not in the paper: on some seeds, GC10's first full-sized steps switch off all its ReLUs.
    warm_up = steps if is_gc10 else 1

    def factor(step: int) -> float:
        return min(1, (step + 1) / warm_up) * 0.95 ** (step // steps)

    return Recipe(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor))


def one_cycle_recipe(model: ChebNet, epochs: int, steps: int) -> Recipe:
    for layer in (*model.convs, *model.dense):
        layer.reset_parameters()  # The layers' own start suits Adam; the filters' biases stay.
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, epochs * steps)
    return Recipe(optimizer, schedule, smoothing=0.1, shift=1)


def shifted(x: Tensor, most: int) -> Tensor:
    """Move each image at random; its black border wraps around."""
    if most == 0:
        return x
    rows, columns = (torch.arange(28) + torch.randint(-most, most + 1, (2, len(x), 1))) % 28
    return x.gather(1, (28 * rows[:, :, None] + columns[:, None]).view(-1, 784, 1))


@torch.no_grad()
def accuracy(model: ChebNet, x: Tensor, y: Tensor) -> float:
    guesses = torch.cat([model.eval()(part).argmax(1) for part in x.split(100)])
    return 100 * (guesses == y).double().mean().item()


def train(name: str, data: MNIST, seed: int, epochs: int, recipe) -> tuple[ChebNet, float]:
    """Return a model, and its accuracy on the first twelfth of the images, which it never sees."""
    torch.manual_seed(seed)
    held_out = len(data) // 12
    graph = (
        replace_random_edges(*data.graph, p=1, seed=seed) if name == "random-graph" else data.graph
    )
    model = ChebNet(coarsen(*graph, levels=4, num_nodes=784, seed=seed), **RUNS[name][1])
    x, y = data.x[held_out:], data.y[held_out:]
    optimizer, schedule, smoothing, shift = recipe(model, epochs, -(-len(y) // 100))
    with tqdm(range(epochs), f"{name}, seed {seed}", unit="epoch", leave=False) as bar:
        for _ in bar:
            model.train()
            for batch in torch.randperm(len(y)).split(100):
                optimizer.zero_grad()
                logits = model(shifted(x[batch], shift))
                F.cross_entropy(logits, y[batch], label_smoothing=smoothing).backward()
                optimizer.step()
                schedule.step()
            validation = accuracy(model, data.x[:held_out], data.y[:held_out])
            bar.set_postfix(validation=f"{validation:.2f}")
    return model, validation


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data/mnist", help="MNIST's folder; filled if empty")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--epochs", type=int, help="by default 20, and 12 for one-cycle")
    args = parser.parse_args()
    data, test = MNIST(args.root), MNIST(args.root, train=False)

    print("| run | published | test | by seed | validation | minutes each |\n" + "| --- " * 6 + "|")
    for name in args.runs:
        published, _, repeats = RUNS[name]
        recipe, epochs = (one_cycle_recipe, 12) if name == "one-cycle" else (paper_recipe, 20)
        start, seeds = time.perf_counter(), args.seeds if repeats else args.seeds[:1]
        results = [train(name, data, seed, args.epochs or epochs, recipe) for seed in seeds]
        scores = [accuracy(model, test.x, test.y) for model, _ in results]
        print(
            f"| {name} | {published or ''} | {statistics.mean(scores):.2f} "
            f"| {', '.join(f'{score:.2f}' for score in scores)} "
            f"| {statistics.mean(validation for _, validation in results):.2f} "
            f"| {(time.perf_counter() - start) / 60 / len(seeds):.1f} |",
            flush=True,
        )
