"""`fit`'s checkpoints, and the settings that tell one run from another."""

import dataclasses
import hashlib
import inspect
import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from pyg_spectral.nn.models.base import EmbeddingModel
from pyg_spectral.recommend import storage
from pyg_spectral.recommend.data.interactions import Interactions

# What makes two models train alike, beside their class, their shapes and their buffers.
_MODEL_OPTIONS = ("num_nodes", "embedding_dim", "num_layers", "dropout")
_LAYER_OPTIONS = ("aggr", "flow", "normalize", "dropout", "negative_slope")


@dataclasses.dataclass
class Progress:
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    best_value: float = -math.inf
    since_best: int = 0  # validations since the best one


def describe_model(model: Any) -> dict[str, Any]:
    """Return a checkpoint's settings for a model. A subclass's own arguments count too."""
    lineage = [c for c in type(model).__mro__ if issubclass(c, EmbeddingModel)]
    subclasses = [c for c in lineage if not c.__module__.startswith("pyg_spectral.")]
    arguments = [name for c in subclasses for name in inspect.signature(c).parameters]
    options = [_options(model, (*_MODEL_OPTIONS, *arguments))]
    options += [_options(conv, _LAYER_OPTIONS) for conv in model.convs]
    state = model.state_dict()  # A sharded table has its whole shape there.
    shapes = {name: list(state[name].shape) for name, _ in model.named_parameters()}
    buffers = {name: buffer.tolist() for name, buffer in model.named_buffers()}
    classes = [c.__name__ for c in lineage[: len(subclasses) + 1]]
    return {"model class": classes, "model": [options, shapes, buffers]}


def _options(module: Any, names: Iterable[str]) -> dict[str, Any]:
    values = {name: getattr(module, name, None) for name in names}
    return {name: v for name, v in values.items() if type(v) in (bool, int, float, str)}


def digest_of(pairs: Tensor) -> str:
    return hashlib.sha256(pairs.contiguous().numpy().data).hexdigest()[:16]


def digest_of_ids(data: Interactions) -> str:
    ids = json.dumps([[*data.user_ids], [*data.item_ids]])
    return hashlib.sha256(ids.encode()).hexdigest()[:16]


def _changed_settings(stored: dict[str, Any], own: dict[str, Any]) -> list[str]:
    """Compare what both list, so that a checkpoint outlives a release that lists more or less."""
    changed = [key for key in own if key != "model" and stored.get(key, own[key]) != own[key]]
    (stored_options, *stored_tensors), (options, *tensors) = stored["model"], own["model"]
    if stored_tensors != tensors or any(
        old.get(name, value) != value
        for old, new in zip(stored_options, options, strict=False)
        for name, value in new.items()
    ):
        changed.insert(0, "model")
    return changed


class Checkpoint:
    """The place where one run is stored. Another run's checkpoint is refused."""

    def __init__(
        self, path: str | os.PathLike, settings: dict[str, Any], model: Any, optimizer: Any
    ) -> None:
        self.path, self.settings = Path(path), settings
        self.model, self.optimizer = model, optimizer

    def save(self, run: Progress) -> None:
        states = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        self._write({"settings": self.settings, "run": vars(run), **states})

    def resume(self, epochs: int) -> Progress:
        """Restore the model and the optimiser, if there is a checkpoint."""
        if (content := self._read()) is None:
            return Progress()
        changed = _changed_settings(content["settings"], self.settings)
        changed += ["epochs"] if len(content["run"]["history"]) > epochs else []
        if changed:
            raise ValueError(
                f"{self.path} is from a run with another {' and '.join(changed)}. Pass that run's "
                "arguments, or another 'checkpoint'"
            )
        self._complete(content)
        self.model.load_state_dict(content["model"])
        self.optimizer.load_state_dict(content["optimizer"])
        return Progress(**content["run"])

    def _write(self, content: dict[str, Any]) -> None:
        storage.save(self.path, "checkpoint", content)

    def _read(self) -> dict[str, Any] | None:
        return storage.load(self.path, "checkpoint") if self.path.exists() else None

    def _complete(self, content: dict[str, Any]) -> None:
        """Add the tensors that `_read` left out."""
