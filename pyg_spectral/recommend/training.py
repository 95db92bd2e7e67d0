"""Training by Bayesian personalised ranking."""

import copy
import math
import os
import sys
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.graph import Graph
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.modes import working_dtype
from pyg_spectral.nn.models.base import EmbeddingModel, bpr_loss
from pyg_spectral.recommend.checkpoints import Checkpoint, Progress, describe_model, digest_of
from pyg_spectral.recommend.evaluation import METRICS, HeldOut
from pyg_spectral.recommend.fitted import fitted_data, record_fit
from pyg_spectral.recommend.interactions import Interactions, as_interactions
from pyg_spectral.recommend.ranker import Ranker, pairs_of_rows
from pyg_spectral.recommend.sampling import TripleSampler
from pyg_spectral.recommend.scoring import Embeddings, graph_for, item_degrees, process_group_of


def triple_loss(
    model: EmbeddingModel, graph: Graph, users: Tensor, items: Tensor, unseen: Tensor, l2: float
) -> Tensor:
    """Return the LightGCN authors' loss for `[B]` users, `[B]` items and `[B, M]` unseen items.

    All three are node ids. The penalty is `l2` times half the squared norm of each triple's initial
    embeddings, repeats counted, averaged over the B M triples.
    """
    targets = torch.cat([items[None], unseen.reshape(len(users), -1).t()])
    pairs = torch.stack([users.repeat(len(targets)), targets.flatten()])
    scores, initial, places = model.score_pairs(graph, pairs)
    scores, places = scores.view(targets.shape), places.view(2, *targets.shape)
    # Not `bincount`, which would wait for a device to learn its length.
    nodes, unseen_share = torch.cat([places[0, :1], places[1]]), 1 / (len(targets) - 1)
    shares = torch.full_like(nodes, unseen_share, dtype=working_dtype(initial))
    shares[:2].fill_(1)
    counts = shares.new_zeros(len(initial)).index_add(0, nodes.flatten(), shares.flatten())
    penalty = _WeightedSquares.apply(initial, (counts / len(users)).to(initial.dtype))
    return bpr_loss(scores[0], scores[1:].t()) + l2 * model.ranks.summed(penalty)


class _WeightedSquares(torch.autograd.Function):
    """`sum_i weight_i |x_i|^2 / 2`, with one `[N, C]` tensor where autograd would make four."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return (x.norm(dim=1).square() * weight).sum() / 2

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        x, weight = ctx.saved_tensors
        return x * (grad * weight).unsqueeze(1), None


class Trainer:
    """The graph, sampler and optimiser of one run of `fit`."""

    def __init__(
        self, model: EmbeddingModel, train: Interactions, lr: float, l2: float, **sampling: Any
    ) -> None:
        self.model, self.l2, self.first_item = model, l2, train.num_users
        self.graph = graph_for(model, train)
        self.sampler = TripleSampler(train, device=self.graph.device, **sampling)
        self.optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)

    def step(self, batch_size: int) -> Tensor:
        users, items, unseen = self.sampler.sample(batch_size, ordered=True)
        self.optimizer.zero_grad()
        nodes = users, items + self.first_item, unseen + self.first_item
        loss = triple_loss(self.model, self.graph, *nodes, self.l2)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def epoch(self, count: int, batch_size: int, lr: float, seed: list[int], bar: tqdm) -> float:
        """Train on `count` triples. All randomness comes from `seed`, so a run can resume here."""
        self.optimizer.param_groups[0]["lr"] = lr
        sampling, dropout = np.random.SeedSequence(seed).generate_state(2).tolist()
        self.sampler.generator.manual_seed(sampling)
        device, total = self.graph.device, torch.zeros((), device=self.graph.device)
        with torch.random.fork_rng(
            [] if device.type == "cpu" else [device], device_type=device.type
        ):
            _seed_device(device, dropout)
            self.model.train()
            with torch.enable_grad():
                for start in range(0, count, batch_size):
                    size = min(batch_size, count - start)
                    total += self.step(size) * (size / count)
                    bar.update()
        return float(total)


def _seed_device(device: torch.device, seed: int) -> None:
    state = torch.Generator(device).manual_seed(seed).get_state()
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def fit(
    model: EmbeddingModel,
    train: Interactions | Tensor,
    epochs: int = 100,
    batch_size: int = 2048,
    lr: float = 1e-3,
    valid: Interactions | Tensor | None = None,
    *,
    l2: float = 1e-4,
    decay: float = 0.0,
    num_negatives: int = 1,
    sample_by: str = "user",
    metric: str = "recall@20",
    validate_every: int = 1,
    patience: int | None = 20,
    checkpoint: str | os.PathLike | None = None,
    checkpoint_every: int = 1,
    seed: int = 0,
    progress: bool = True,
) -> list[dict[str, float]]:
    """Train a `LightGCN` or `NGCF` in place with Adam, by default as the LightGCN authors do.

    The model remembers the ids and pairs, which `evaluate` and `Recommender` check their data
    against. Copies and pickles keep that record; the `state_dict` does not hold it.

    Args:
        model: With `train.num_nodes` nodes, on any device. It ends in evaluation mode.
        train: The pairs. An epoch draws as many triples as there are pairs.
        epochs: The most epochs to run.
        batch_size: Triples for each step. On a large graph a step costs nearly the same for any.
        lr: The learning rate.
        valid: Held-out pairs. The model ends with the weights that did best on them.
        l2: The weight of `triple_loss`'s penalty.
        decay: The last share of the epochs, over which the rate falls in a line towards 0.
        num_negatives: Unseen items for each triple.
        sample_by: `"user"` or `"pair"`; see `TripleSampler`.
        metric: What `valid` is judged by; a key of `evaluate`.
        validate_every: Epochs between validations.
        patience: Stop after this many validations without a new best; None never stops early.
        checkpoint: A file that is replaced atomically. If it exists, the run says so, resumes
            from it and ends as it would have without the break. Its model, settings and data must
            be the same. For a `ShardedLightGCN` it is a folder, and the number of ranks may change.
        checkpoint_every: Epochs between checkpoints.
        seed: Decides the triples and dropout. The model's start is up to `torch.manual_seed`.
        progress: Whether to show a progress bar.

    Returns:
        The history: for each epoch its `epoch`, `loss`, `lr`, `seconds` and any metrics.
    """
    if not isinstance(model, EmbeddingModel):
        raise TypeError(f"'model' must be pyg_spectral's LightGCN or NGCF (got {type(model)})")
    train, epochs = as_interactions(train), check_count(epochs, "epochs")
    counts = {
        "batch_size": batch_size,
        "validate_every": validate_every,
        "checkpoint_every": checkpoint_every,
    }
    for name, count in {**counts, "patience": 1 if patience is None else patience}.items():
        check_count(count, name, least=1)
    if not (0 < lr < math.inf and 0 <= l2 < math.inf and 0 <= decay <= 1):
        raise ValueError(f"Expected lr > 0, l2 >= 0 and 0 <= decay <= 1 (got {lr}, {l2}, {decay})")
    trainer = Trainer(model, train, float(lr), l2, by=sample_by, num_negatives=num_negatives)
    earlier = fitted_data(model)
    validation = None if valid is None else _Validation(trainer, train, valid, metric, earlier)
    settings = {
        **describe_model(model),
        "train": digest_of(train.pairs),
        "valid": validation and (validation.digest(), str(metric), int(validate_every)),
        "batch_size": int(batch_size),
        "lr": float(lr),
        "l2": float(l2),
        "decay": (float(decay), epochs) if decay else None,
        "num_negatives": int(num_negatives),
        "sample_by": str(sample_by),
        "seed": check_count(seed, "seed", most=2**63 - 1),
    }
    model.ranks.check_same({**settings, "epochs": epochs, "patience": patience, **counts})
    store = checkpoint and Checkpoint.at(checkpoint, settings, model, trainer.optimizer)
    run = store.resume(epochs) if store else Progress()
    is_first_process = model.ranks.rank == 0
    if run.history and is_first_process:
        print(f"Resuming from {checkpoint} after epoch {len(run.history)}", file=sys.stderr)
    if validation and run.best_weights is not None:
        # The release that wrote the checkpoint may have counted other users.
        run.best_value = validation.measure_weights(run.best_weights)[metric]

    steps = math.ceil(len(train) / batch_size)
    is_quiet = not (progress and is_first_process)
    bar = tqdm(
        total=epochs * steps, initial=len(run.history) * steps, unit="step", disable=is_quiet
    )
    try:
        while len(run.history) < epochs and run.since_best < (patience or math.inf):
            epoch, start = len(run.history) + 1, time.perf_counter()
            rate = float(lr * min(1, (epochs - epoch + 1) / (decay * epochs)) if decay else lr)
            loss = trainer.epoch(len(train), batch_size, rate, [seed, epoch], bar)
            if not math.isfinite(loss):
                raise FloatingPointError(f"The loss is {loss} in epoch {epoch}; lower 'lr'")
            record = {"epoch": epoch, "loss": loss, "lr": rate}
            if validation and (epoch % validate_every == 0 or epoch == epochs):
                record |= validation.measure()
                run.since_best += epoch % validate_every == 0  # An extended run must count alike.
                if record[metric] > run.best_value:
                    run.best_weights = copy.deepcopy(model.state_dict())
                    run.best_value, run.since_best = record[metric], 0
            run.history.append({**record, "seconds": time.perf_counter() - start})
            best = {} if run.best_weights is None else {f"best {metric}": run.best_value}
            bar.set_postfix({"epoch": epoch, "loss": loss, **best}, refresh=False)
            is_last = epoch == epochs or run.since_best == patience
            if store and (epoch % checkpoint_every == 0 or is_last):
                store.save(run)
        if run.best_weights is not None:
            model.load_state_dict(run.best_weights)
    finally:  # An interrupted run has seen the pairs too.
        bar.close()
        if epochs > 0:
            record_fit(model, train, earlier)
    model.zero_grad()
    model.eval()
    return run.history


class _Validation:
    """Measures the model of one run as `evaluate` would, on the graph that it trains on."""

    def __init__(
        self,
        trainer: Trainer,
        train: Interactions,
        valid: Interactions | Tensor,
        metric: str,
        earlier: Interactions | None,
    ) -> None:
        name, _, k = metric.partition("@")
        if name not in METRICS or not k.isdecimal():
            raise ValueError(
                f"'metric' must be like 'recall@20', with one of {list(METRICS)} (got {metric!r})"
            )
        self.model, self.graph, self.train = trainer.model, trainer.graph, train
        self.held_out = HeldOut(train, valid, int(k), fitted=earlier, name="valid")
        if self.held_out.is_cold.all():
            raise ValueError("No user of 'valid' has a training pair, so it cannot judge the model")
        self.is_trained = item_degrees(train) > 0
        if earlier is not None:
            self.is_trained |= item_degrees(earlier) > 0

    def digest(self) -> str:
        """Identify the pairs that decide between weights: those of users with a training pair."""
        return digest_of(pairs_of_rows(self.held_out.truth, ~self.held_out.is_cold))

    def measure(self) -> dict[str, float]:
        group = process_group_of(self.model)
        scorer = Embeddings.of(self.model, self.train, self.graph, group)
        return self.held_out.measure(Ranker(scorer, self.train, self.is_trained), group)

    def measure_weights(self, weights: dict[str, Tensor]) -> dict[str, float]:
        own = copy.deepcopy(self.model.state_dict())
        self.model.load_state_dict(weights)
        try:
            return self.measure()
        finally:
            self.model.load_state_dict(own)
