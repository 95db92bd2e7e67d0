"""`fit`: from the caller's arguments to a run."""

import os
import sys
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from pyg_spectral._checks import check_count
from pyg_spectral._compat import uncompiled
from pyg_spectral._distributed import Processes
from pyg_spectral.nn import ShardedLightGCN
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.fitted import all_seen, fitted_data
from pyg_spectral.recommend.training import checkpoints, recipes
from pyg_spectral.recommend.training.checkpoints import Checkpoint, Progress
from pyg_spectral.recommend.training.loop import Record, run_epochs
from pyg_spectral.recommend.training.loss import Loss, own_loss
from pyg_spectral.recommend.training.sharded_checkpoints import ShardedCheckpoint
from pyg_spectral.recommend.training.trainer import Trainer
from pyg_spectral.recommend.training.validation import Validation


def fit(
    model: torch.nn.Module,
    train: Interactions | Tensor,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    valid: Interactions | Tensor | None = None,
    *,
    recipe: str = "auto",
    loss: Loss | None = None,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    callback: Callable[[Record], bool | None] | None = None,
    betas: tuple[float, float] | None = None,
    l2: float | None = None,
    decay: float | None = None,
    num_negatives: int | None = None,
    sample_by: str | None = None,
    metric: str | None = None,
    validate_every: int | None = None,
    patience: int | EllipsisType | None = ...,
    checkpoint: str | os.PathLike | None = None,
    checkpoint_every: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> list[Record]:
    """Train a recommender model in place. Settings that you leave out are chosen by `recipe`.

    The model is any module with `get_embedding(edge_index)`, which returns a row for each user and
    then each item, whose inner products are the scores. It may also have:

    - `training_loss(edge_index, batch)`, the loss of a `Batch`. Without it, a `recommendation_loss`
      of its own is called as in PyG's LightGCN example. Without either, the loss is `triple_loss`.
    - `default_recipe(train)`, a dictionary of the settings that suit it.

    The model keeps the ids and pairs in `fitted_on`, which `evaluate` and `Recommender` check their
    data against. Copies and pickles keep that record; the `state_dict` does not hold it.

    Args:
        model: On any device. It ends in evaluation mode.
        train: The pairs.
        epochs: The most epochs to run. An epoch draws as many pairs as `train` has.
        batch_size: Pairs for each step, or users if `sample_by` is `"history"`. On a large graph, a
            step takes nearly the same time for any batch size.
        lr: The learning rate.
        valid: Held-out pairs. The model ends with the weights that did best on them.
        recipe: `"auto"` chooses the settings for the model and the size of `train`. `"paper"` is
            the LightGCN authors' recipe: 100 epochs, batches of 2,048 sampled by user, one
            negative, a learning rate of 1e-3 without decay, and `l2` 1e-4. A model without a recipe
            of its own gets that too.
        loss: `loss(model, edge_index, batch)`, in place of the model's loss and its recipe.
        optimizer: In place of Adam: an optimiser, or a function from the parameters to one. It
            keeps its own learning rates, and `decay` is 0 unless you pass it.
        callback: Gets each epoch's record, and may add numbers to it. Returning True stops the run.
        betas: Adam's two decay rates.
        l2: The weight of `triple_loss`'s penalty.
        decay: The last share of the epochs, over which the learning rate falls linearly to 0.
        num_negatives: Unseen items for each pair.
        sample_by: `"user"`, `"pair"` or `"history"`; see `TripleSampler`.
        metric: The validation metric: one of `evaluate`'s six, by default `"recall@20"`.
        validate_every: Epochs between validations. By default 1, or a twentieth of the epochs if
            the recipe chose those.
        patience: Stop after this many validations without a new best, by default 20. None never
            stops early.
        checkpoint: A file that is replaced atomically. If it exists, the run resumes from it and
            prints the epoch. On the CPU, it then gives the result of an uninterrupted run. Settings
            that you leave out come from the checkpoint; the other settings, the model and the data
            must match it. For a `ShardedLightGCN` it is a folder, and the number of ranks may
            change.
        checkpoint_every: Epochs between checkpoints; by default 1, or a hundredth of the epochs if
            you left those out.
        seed: Seeds the batches and torch's random numbers during training. By default it is 0, or
            one more than the largest seed that the model was fitted with, so each call draws new
            batches. The model's initial weights depend on `torch.manual_seed` instead.
        progress: Whether to show a progress bar.

    Returns:
        The history: for each epoch its `epoch`, `loss`, `lr`, `seconds` and any metrics.
    """
    if not (isinstance(model, torch.nn.Module) and hasattr(model, "get_embedding")):
        raise TypeError(
            "'model' must be a torch.nn.Module with a method get_embedding(edge_index) "
            f"(got {type(model).__name__})"
        )
    if recipe not in ("auto", "paper"):
        raise ValueError(f"'recipe' must be 'auto' or 'paper' (got {recipe!r})")
    for name, function in ("loss", loss), ("callback", callback):
        if not (function is None or callable(function)):
            raise TypeError(f"'{name}' must be a function (got {type(function).__name__})")
    train, objective = as_interactions(train), own_loss(model) if loss is None else loss
    arguments = {
        "epochs": epochs,
        "batch_size": batch_size,
        "lr": lr,
        "betas": betas,
        "l2": l2,
        "decay": decay,
        "num_negatives": num_negatives,
        "sample_by": sample_by,
        "metric": metric,
        "validate_every": validate_every,
        "seed": seed,
    }
    given: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    given |= {} if patience is ... else {"patience": patience}
    _check_given(given, has_own_loss=objective is not None, has_own_optimizer=optimizer is not None)
    optimizer = None if optimizer is None else _checked_optimizer(optimizer, model)
    kind = ShardedCheckpoint if isinstance(model, ShardedLightGCN) else Checkpoint
    store = kind(checkpoint, model) if checkpoint else None
    if store and (stored := store.stored_settings()):
        left_out = recipes.stored_arguments(stored, with_recipe=recipe == "auto")
    elif recipe == "paper" or loss is not None:
        left_out = {}
    elif hasattr(model, "default_recipe"):
        left_out = recipes.models_own(model, train) | ({"decay": 0} if optimizer else {})
    elif objective or optimizer:
        left_out = {}
    else:
        left_out = recipes.for_triple_loss(uncompiled(model), train, given)
    earlier = fitted_data(model)
    used_seed = -1 if earlier is None else getattr(model, "largest_seed", 0)
    chosen = recipes.combined({"seed": (used_seed + 1) % 2**63, **left_out}, given)
    if checkpoint_every is None:
        checkpoint_every = max(chosen.epochs // 100, 1) if epochs is None else 1
    check_count(checkpoint_every, "checkpoint_every", least=1)

    sampling = {"by": chosen.sample_by, "num_negatives": chosen.num_negatives}
    trainer = Trainer(
        model, train, chosen.lr, chosen.l2, chosen.betas, objective, optimizer, **sampling
    )
    validation = None
    if valid is not None:
        validation = Validation(trainer, train, valid, chosen.metric, earlier)
    seen, processes, run = all_seen(earlier, train), Processes.of(model), Progress()
    if store or processes.size > 1:
        settings = {
            **checkpoints.describe_model(model),
            **checkpoints.describe_data(train, seen),
            **chosen.as_settings(validation.digest() if validation else None),
            "loss": None if loss is None else checkpoints.describe_loss(loss),
            "optimizer": optimizer and checkpoints.describe_optimizer(optimizer),
        }
        processes.check_same({**settings, "checkpoint_every": checkpoint_every})
    if store:
        # A decay that the caller did not ask for must not stop it from adding epochs.
        free = ["epochs", "patience", *(["decay"] if decay is None and recipe == "auto" else [])]
        run = store.resume(settings, trainer.optimizer, free)
    if run.history and processes.rank == 0:
        print(f"Resuming from {checkpoint} after epoch {len(run.history)}", file=sys.stderr)

    def mark_as_fitted() -> None:
        model.fitted_on = seen  # type: ignore[assignment]
        model.largest_seed = max(used_seed, chosen.seed)  # type: ignore[assignment]

    def after_epoch(record: Record) -> bool | None:
        mark_as_fitted()  # The callback may evaluate or copy the model.
        return None if callback is None else callback(record)

    shows_bar = progress and processes.rank == 0
    try:
        for is_last in run_epochs(run, trainer, chosen, validation, after_epoch, shows_bar):
            if store and (is_last or len(run.history) % checkpoint_every == 0):
                store.save(run)
        if run.best_weights is not None:
            model.load_state_dict(run.best_weights)
    finally:  # An interrupted run has seen the pairs too.
        if run.history or trainer.has_stepped:
            mark_as_fitted()
    model.zero_grad()
    model.eval()
    return run.history


def _check_given(given: dict[str, Any], has_own_loss: bool, has_own_optimizer: bool) -> None:
    """Refuse values out of range, and settings that would have no effect."""
    recipes.Recipe(**given)
    if has_own_loss and given.get("l2"):
        raise ValueError(
            "'l2' weighs the default loss's penalty, but this run has a loss of its own. Add the "
            "penalty there"
        )
    if not has_own_loss and given.get("num_negatives") == 0:
        raise ValueError("'num_negatives' must be at least 1 for the default loss")
    for name in "lr", "betas":
        if has_own_optimizer and name in given:
            raise ValueError(f"'optimizer' has its own settings, so leave '{name}' out")


def _checked_optimizer(optimizer: Any, model: torch.nn.Module) -> Optimizer:
    if callable(optimizer):
        optimizer = optimizer(model.parameters())
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            "'optimizer' must be a torch optimiser, or a function from the parameters to one "
            f"(got {type(optimizer).__name__})"
        )
    trained = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if trained.isdisjoint(model.parameters()):
        raise ValueError("'optimizer' holds none of this model's parameters")
    return optimizer
