"""The training loop, with early stopping and checkpoints."""

import copy
import math
import os
import sys
import time

from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral._checks import check_count
from pyg_spectral._distributed import Processes
from pyg_spectral.nn import ShardedLightGCN
from pyg_spectral.nn.models.base import EmbeddingModel
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.fitted import all_seen, fitted_data
from pyg_spectral.recommend.training.checkpoints import (
    Checkpoint,
    Progress,
    describe_model,
    digest_of,
    digest_of_ids,
)
from pyg_spectral.recommend.training.sharded_checkpoints import ShardedCheckpoint
from pyg_spectral.recommend.training.trainer import Trainer
from pyg_spectral.recommend.training.validation import Validation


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

    The model keeps the ids and pairs in `fitted_on`, which `evaluate` and `Recommender` check their
    data against. Copies and pickles keep that record; the `state_dict` does not hold it.

    Args:
        model: With `train.num_nodes` nodes, on any device. It ends in evaluation mode.
        train: The pairs. An epoch draws as many triples as there are pairs.
        epochs: The most epochs to run.
        batch_size: Triples for each step. On a large graph a step costs nearly the same for any.
        lr: The learning rate.
        valid: Held-out pairs. The model ends with the weights that did best on them.
        l2: The weight of `triple_loss`'s penalty.
        decay: The last share of the epochs, over which the learning rate falls linearly to 0.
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
    validation = None if valid is None else Validation(trainer, train, valid, metric, earlier)
    seen = all_seen(earlier, train)
    settings = {
        **describe_model(model),
        "train": digest_of(train.pairs),
        "set of ids": digest_of_ids(seen),
        "earlier fit": digest_of(seen.pairs) if len(seen) > len(train) else None,
        "valid": validation and (validation.digest(), str(metric), int(validate_every)),
        "batch_size": int(batch_size),
        "lr": float(lr),
        "l2": float(l2),
        "decay": (float(decay), epochs) if decay else None,
        "num_negatives": int(num_negatives),
        "sample_by": str(sample_by),
        "seed": check_count(seed, "seed", most=2**63 - 1),
    }
    processes = Processes.of(model)
    processes.check_same({**settings, "epochs": epochs, "patience": patience, **counts})
    kind = ShardedCheckpoint if isinstance(model, ShardedLightGCN) else Checkpoint
    store = checkpoint and kind(checkpoint, settings, model, trainer.optimizer)
    run = store.resume(epochs) if store else Progress()
    is_first_process = processes.rank == 0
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
                # The last epoch's extra validation costs no patience, as the run may be extended.
                run.since_best += epoch % validate_every == 0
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
            model.fitted_on = seen  # type: ignore[assignment]
    model.zero_grad()
    model.eval()
    return run.history
