"""`fit`'s checkpoints: one file, or for a sharded model a folder."""

import copy
import dataclasses
import hashlib
import inspect
import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.nn import ShardedLightGCN
from pyg_spectral.nn.models.base import EmbeddingModel
from pyg_spectral.recommend import storage

# What makes two models train alike, beside their class, their shapes and their buffers.
_MODEL_OPTIONS = ("num_nodes", "embedding_dim", "num_layers", "dropout")
_LAYER_OPTIONS = ("aggr", "flow", "normalize", "dropout", "negative_slope")


@dataclasses.dataclass
class Progress:
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    best_value: float = -math.inf
    since_best: int = 0  # validations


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

    @staticmethod
    def at(
        path: str | os.PathLike, settings: dict[str, Any], model: Any, optimizer: Any
    ) -> "Checkpoint":
        kind = _ShardedCheckpoint if isinstance(model, ShardedLightGCN) else Checkpoint
        return kind(path, settings, model, optimizer)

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


class _ShardedCheckpoint(Checkpoint):
    """The tensors lie in a subfolder. `run.pt` names it, and is replaced only once it is whole."""

    def _write(self, content: dict[str, Any]) -> None:
        import torch.distributed.checkpoint as dcp

        ranks, run, states = self.model.ranks, content["run"], content["optimizer"]["state"]
        folder = self.path / f"shards-of-epoch-{len(run['history'])}"
        if ranks.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
        ranks.from_all(None)
        tensors = self._tensors(content["model"], run["best_weights"], states)
        dcp.save(tensors, checkpoint_id=folder, process_group=ranks.group)
        names = sorted(file.name for file in folder.iterdir())
        summary = {
            "settings": content["settings"],
            "run": {**run, "best_weights": run["best_weights"] and True},
            "optimizer": {**content["optimizer"], "state": list(states)},
            "shards": folder.name,
            "digests": self._digests(folder, names),
        }
        if ranks.rank == 0:
            storage.save(self.path / "run.pt", "sharded checkpoint", summary)
            for older in set(self.path.glob("shards-of-epoch-*")) - {folder}:
                shutil.rmtree(older)
        ranks.from_all(None)

    def _read(self) -> dict[str, Any] | None:
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file, but a sharded model's checkpoint is a folder")
        exists = (self.path / "run.pt").exists()
        self.model.ranks.check_same({"checkpoint, on a file system that they share": exists})
        return storage.load(self.path / "run.pt", "sharded checkpoint") if exists else None

    def _complete(self, content: dict[str, Any]) -> None:
        import torch.distributed.checkpoint as dcp

        folder, run = self.path / content["shards"], content["run"]
        for name, digest in self._digests(folder, list(content["digests"])).items():
            if digest != content["digests"][name]:
                raise ValueError(f"{folder / name} is damaged or missing")
        parameters = list(self.model.parameters())
        states = content["optimizer"]["state"] = {
            index: {
                "step": torch.zeros(()),
                "exp_avg": torch.zeros_like(parameters[index]),
                "exp_avg_sq": torch.zeros_like(parameters[index]),
            }
            for index in content["optimizer"]["state"]
        }
        content["model"] = self.model.state_dict()
        run["best_weights"] = run["best_weights"] and copy.deepcopy(content["model"])
        tensors = self._tensors(content["model"], run["best_weights"], states)
        dcp.load(tensors, checkpoint_id=folder, process_group=self.model.ranks.group)

    def _tensors(self, model: Any, best: Any, states: dict[int, Any]) -> dict[str, Any]:
        """Return views of all tensors, with those of the table's shape as shards."""
        moments = {
            f"{index}.{key}": self.model.as_shard(tensor) if tensor.dim() == 2 else tensor
            for index, state in states.items()
            for key, tensor in state.items()
        }
        return {"model": model, "optimizer": moments, **({"best": best} if best else {})}

    def _digests(self, folder: Path, names: list[str]) -> dict[str, str | None]:
        ranks, own = self.model.ranks, {}
        for name in names[ranks.rank :: ranks.size]:
            own[name] = _digest(folder / name) if (folder / name).exists() else None
        return {name: digest for part in ranks.from_all(own) for name, digest in part.items()}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
