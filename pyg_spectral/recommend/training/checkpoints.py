"""`fit`'s checkpoints, and the settings that tell one run from another."""

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from pyg_spectral._compat import map_leaves, uncompiled
from pyg_spectral.nn.models.base import EmbeddingModel
from pyg_spectral.recommend import storage
from pyg_spectral.recommend.data.interactions import Interactions
from pyg_spectral.recommend.training.recipes import Recipe

# What makes two models train alike, beside their class, their shapes and their buffers.
_MODEL_OPTIONS = ("num_nodes", "embedding_dim", "num_layers", "dropout")
_LAYER_OPTIONS = ("aggr", "flow", "normalize", "dropout", "negative_slope", "p")
_PLAIN = (bool, int, float, str)
_IMPLEMENTATION = ("fused", "foreach", "capturable")  # These do not change an optimiser's steps.


@dataclasses.dataclass
class Progress:
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    best_value: float = -math.inf
    since_best: int = 0  # validations since the best one


def describe_model(model: Any) -> dict[str, Any]:
    """Return a checkpoint's settings for a model. The arguments of a user's class count too."""
    state = model.state_dict()  # A sharded table has its whole shape there.
    shapes = {name: list(state[name].shape) for name, _ in model.named_parameters()}
    model = uncompiled(model)
    lineage = [c for c in type(model).__mro__ if c not in torch.nn.Module.__mro__]
    if is_ours := isinstance(model, EmbeddingModel):
        lineage = [c for c in lineage if issubclass(c, EmbeddingModel)]
    subclasses = [c for c in lineage if not c.__module__.startswith("pyg_spectral.")]
    arguments = [name for c in subclasses for name in inspect.signature(c).parameters]
    options = [_options(model, (*_MODEL_OPTIONS, *arguments))]
    layers = model.convs if is_ours else list(model.modules())[1:]
    options += [_options(layer, _LAYER_OPTIONS) for layer in layers]
    alpha = {name: buffer.tolist() for name, buffer in model.named_buffers() if name == "alpha"}
    classes = [c.__name__ for c in lineage[: len(subclasses) + 1]]
    return {"model class": classes, "model": [options, shapes, alpha if is_ours else {}]}


def describe_data(train: Interactions, seen: Interactions) -> dict[str, Any]:
    """Return a checkpoint's settings for the pairs, and for all that the model will have seen."""
    ids = json.dumps([[*seen.user_ids], [*seen.item_ids]])
    return {
        "train": digest_of(train.pairs),
        "set of ids": hashlib.sha256(ids.encode()).hexdigest()[:16],
        "earlier fit": digest_of(seen.pairs) if len(seen) > len(train) else None,
    }


def describe_optimizer(optimizer: Optimizer) -> list[Any]:
    numbers = {name: v for name, v in optimizer.defaults.items() if name not in _IMPLEMENTATION}
    return [type(optimizer).__name__, len(optimizer.param_groups), repr(_without_numpy(numbers))]


def _describe_groups(groups: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the rates and other options of each of an optimiser's parameter groups."""
    return {
        f"{place}.{name}": value
        for place, group in enumerate(groups)
        for name, value in _plain(group).items()
        if name not in _IMPLEMENTATION
    }


def describe_loss(loss: Any) -> str:
    """Name a function or an object, with the plain arguments of a `partial` or a constructor."""
    if isinstance(loss, functools.partial):
        bound = _plain({**dict(enumerate(loss.args)), **loss.keywords})
        return f"{describe_loss(loss.func)} {bound}"
    if hasattr(loss, "__name__"):
        return loss.__name__
    return f"{type(loss).__name__} {_options(loss, inspect.signature(type(loss)).parameters)}"


def _options(module: Any, names: Iterable[str]) -> dict[str, Any]:
    return _plain({name: getattr(module, name, None) for name in names})


def _plain(values: dict[Any, Any]) -> dict[Any, Any]:
    numbers = {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}
    return {name: v for name, v in numbers.items() if type(v) in _PLAIN}


def _without_numpy(content: Any) -> Any:
    """Turn NumPy's scalars, which a search over rates gives, into numbers that load safely."""
    return map_leaves(np.generic, lambda value: value.item(), content)


def digest_of(tensor: Tensor) -> str:
    numbers = tensor.detach().cpu()
    if numbers.layout != torch.strided:
        numbers = numbers.to_sparse_coo().coalesce()
        return digest_of(numbers.indices()) + digest_of(numbers.values())
    data = numbers.reshape(-1).contiguous().view(torch.uint8).numpy().data
    return hashlib.sha256(data).hexdigest()[:16]


def _buffer_digests(model: Any) -> dict[str, str]:
    return {name: digest_of(buffer) for name, buffer in model.named_buffers()}


def _differ(stored: dict[str, Any], own: dict[str, Any]) -> list[str]:
    """Compare what both list, so that a checkpoint outlives a release that lists more or less."""
    return [key for key in own if stored.get(key, own[key]) != own[key]]


def _changed_settings(stored: dict[str, Any], own: dict[str, Any], free: list[str]) -> list[str]:
    stored = {"loss": None, "optimizer": None, "betas": Recipe.betas, **stored}  # not in all files
    changed = [key for key in _differ(stored, own) if key not in ("model", *free)]
    (old_options, old_shapes, old_alpha), (options, shapes, alpha) = stored["model"], own["model"]
    if old_shapes != shapes or any(map(_differ, [old_alpha, *old_options], [alpha, *options])):
        changed.insert(0, "model")
    return changed


class Checkpoint:
    """The place where one run is stored. Another run's checkpoint is refused."""

    def __init__(self, path: str | os.PathLike, model: Any) -> None:
        self.path, self.model = Path(path), model
        self._content = self._read()

    def stored_settings(self) -> dict[str, Any] | None:
        return self._content and self._content["settings"]

    def resume(self, settings: dict[str, Any], optimizer: Optimizer, free: list[str]) -> Progress:
        """Begin a run, from the stored state if there is one. Only `free` settings may differ."""
        self.settings, self.optimizer = settings, optimizer
        content, self._content = self._content, None
        self._buffers = _buffer_digests(self.model)
        self._groups = _describe_groups(optimizer.param_groups) if settings["optimizer"] else {}
        if content is None:
            return Progress()
        changed = _changed_settings(content["settings"], settings, free)
        changed += ["epochs"] if len(content["run"]["history"]) > settings["epochs"] else []
        changed = changed or ([] if self._has_optimizer_of(content) else ["optimizer"])
        constants = content["settings"].get("constant buffers", self._buffers)
        changed = changed or [f"model.{name}" for name in _differ(constants, self._buffers)]
        if changed:
            raise ValueError(
                f"{self.path} is from a run with another {' and '.join(changed)}. Pass that run's "
                "arguments, or another 'checkpoint'"
            )
        self._buffers, self._groups = constants, content["settings"].get("first groups", {})
        self._complete(content)
        self.model.load_state_dict(content["model"])
        optimizer.load_state_dict(content["optimizer"])
        others = self._other_parameters(), content.get("other_parameters", [])
        for parameter, value in zip(*others, strict=True):
            parameter.copy_(value)
        return Progress(**content["run"])

    def _has_optimizer_of(self, content: dict[str, Any]) -> bool:
        """Tell whether the optimiser is as the stored run's began, or as a schedule left that."""
        first = content["settings"].get("first groups", {})
        last = _describe_groups(content["optimizer"]["param_groups"])
        if _differ(first, self._groups) and _differ(last, self._groups):
            return False
        stored = content.get("other_parameters", [])
        return [p.shape for p in self._other_parameters()] == [p.shape for p in stored]

    def save(self, run: Progress) -> None:
        # Buffers that training leaves alone, such as features, are inputs: they must match later.
        constants = dict(self._buffers.items() & _buffer_digests(self.model).items())
        settings = {**self.settings, "constant buffers": constants, "first groups": self._groups}
        optimizer = _without_numpy(self.optimizer.state_dict())
        states = {"model": self.model.state_dict(), "optimizer": optimizer}
        others = self._other_parameters()
        self._write({"settings": settings, "run": vars(run), **states, "other_parameters": others})

    def _other_parameters(self) -> list[Tensor]:
        """Return what the optimiser trains beside the model, such as a loss's temperature."""
        own, groups = set(self.model.parameters()), self.optimizer.param_groups
        return [p.detach() for group in groups for p in group["params"] if p not in own]

    def _write(self, content: dict[str, Any]) -> None:
        storage.save(self.path, "checkpoint", content)

    def _read(self) -> dict[str, Any] | None:
        return storage.load(self.path, "checkpoint") if self.path.exists() else None

    def _complete(self, content: dict[str, Any]) -> None:
        """Add the tensors that `_read` left out."""
