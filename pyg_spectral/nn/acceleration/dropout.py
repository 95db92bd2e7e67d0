"""Reaching a model's dropout, as a layer and as a call of `F.dropout`."""

import inspect
import threading
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric.data.data import BaseData

from pyg_spectral._modes import is_eager
from pyg_spectral.ops.dropout import dropout

# Elements of an input. Watching torch's calls costs microseconds each, which one dropout of this
# size repays many times.
_LARGE = 1 << 17


class Dropout(torch.nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return F.dropout(input, self.p, self.training, self.inplace)
        else:  # TorchScript skips this branch only if it is one.
            return dropout(input, self.p, self.training, self.inplace)


class _FastDropoutMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (dropout if function is F.dropout else function)(*args, **kwargs or {})


class _Active(threading.local):
    module: Any = None  # the outermost module of this thread that entered the mode
    mode: Any = None


_active = _Active()


def calls_dropout(module: torch.nn.Module) -> bool:
    """Tell whether a module's `forward` may call `F.dropout` to some effect."""
    share = module.__dict__.get("dropout")
    shares = share if isinstance(share, list) else [share]
    if isinstance(module, torch.nn.Dropout) or all(
        type(p) in (int, float) and not p for p in shares
    ):
        return False
    for kind in type(module).__mro__:
        forward = inspect.unwrap(vars(kind).get("forward", len))
        names = forward.__code__.co_names if inspect.isfunction(forward) else ()
        used = [forward.__globals__.get(name) for name in names]
        if "dropout" in names and any(
            one is other for one in used for other in (F, torch, F.dropout)
        ):
            return True
    return False


def is_watched(module: torch.nn.Module) -> bool:
    return "_dropout_hooks" in vars(module)


def watch(module: torch.nn.Module) -> None:
    """Make `F.dropout` ours while this module trains on a large input."""
    vars(module)["_dropout_hooks"] = (
        module.register_forward_pre_hook(_enter, with_kwargs=True),
        module.register_forward_hook(_leave, always_call=True),
    )
    vars(module)["__prepare_scriptable__"] = partial(_without_hooks, module)


def _enter(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if module.training and is_eager() and _active.module is None and _is_large([args, kwargs]):
        _active.module, _active.mode = module, _FastDropoutMode().__enter__()


def _leave(module: torch.nn.Module, args: Any, output: Any) -> None:
    if is_eager() and _active.module is module:
        _active.module = None
        _active.mode.__exit__(None, None, None)


def _is_large(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_cpu and (value.numel() >= _LARGE or value.layout != torch.strided)
    if isinstance(value, BaseData):
        value = [list(store.values()) for store in value.stores]
    values = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_is_large, values))


def _without_hooks(module: torch.nn.Module) -> torch.nn.Module:
    """TorchScript would try to compile the hooks."""
    del vars(module)["__prepare_scriptable__"]
    for handle in vars(module).pop("_dropout_hooks"):
        handle.remove()
    return getattr(module, "__prepare_scriptable__", lambda: module)()
