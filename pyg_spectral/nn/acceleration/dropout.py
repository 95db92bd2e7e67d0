"""Reaching a model's dropout, as a layer and as a call of `F.dropout`."""

import inspect
import threading
import traceback
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch_geometric.data.data import BaseData

from pyg_spectral._compat import may_be_checkpointed
from pyg_spectral._modes import is_eager
from pyg_spectral.ops.dropout import dropout

# Elements of an input. Watching torch's calls costs microseconds each, which one dropout of this
# size repays many times.
_LARGE = 1 << 17
_MAX_ITEMS = 16  # that are looked at in a list, which may be as long as the data


class Dropout(torch.nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return F.dropout(input, self.p, self.training, self.inplace)
        else:  # Without the `else`, TorchScript would compile this line too.
            return dropout(input, self.p, self.training, self.inplace)


class _FastDropoutMode(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # A checkpoint may be recomputed outside this mode, and must then draw the same mask.
        if function is F.dropout and _active.is_running() and not may_be_checkpointed():
            function = dropout
        return function(*args, **kwargs or {})


class _ActiveCall(threading.local):
    """The outermost call of this thread that entered the mode."""

    module: Any = None
    mode: Any = None
    frame: Any = None

    def is_running(self) -> bool:
        """Ctrl-C ends a call without running the hook that would leave the mode."""
        return any(frame is self.frame for frame, _ in traceback.walk_stack(inspect.currentframe()))

    def leave(self) -> None:
        self.module = self.frame = None
        self.mode.__exit__(None, None, None)


_active = _ActiveCall()


def calls_dropout(module: torch.nn.Module) -> bool:
    """Tell whether a module's `forward` may call `F.dropout` to some effect."""
    rate = module.__dict__.get("dropout")
    rates = rate if isinstance(rate, list) else [rate]
    if all(type(p) in (int, float) and p == 0 for p in rates):
        return False
    for kind in type(module).__mro__:
        # Not torch's own layers: a hook would turn off the fused path of its transformers.
        if "forward" in vars(kind) and not kind.__module__.startswith(("torch.", __name__)):
            forward = inspect.unwrap(vars(kind)["forward"])
            names = forward.__code__.co_names if inspect.isfunction(forward) else ()
            used = {id(forward.__globals__.get(name)) for name in names}
            if "dropout" in names and used & {id(F), id(torch), id(F.dropout)}:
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
    if not is_eager():
        return
    if _active.module is not None and not _active.is_running():
        _active.leave()
    if module.training and _active.module is None and _is_large([*args, *kwargs.values()]):
        _active.module, _active.frame = module, inspect.currentframe().f_back  # type: ignore[union-attr]
        _active.mode = _FastDropoutMode().__enter__()


def _leave(module: torch.nn.Module, args: Any, output: Any) -> None:
    if is_eager() and _active.module is module:
        _active.leave()


def _is_large(value: Any) -> bool:
    """Tell whether some arguments hold a large tensor, or begin with sparse features."""
    if isinstance(value, Tensor):
        return value.is_cpu and value.layout == torch.strided and value.numel() >= _LARGE
    if isinstance(value, BaseData):
        value = [store.get("x") for store in value.node_stores]
    elif isinstance(value, dict):
        value = list(value.values())
    if not (isinstance(value, list | tuple) and value):
        return False
    is_sparse = isinstance(value[0], Tensor) and value[0].layout != torch.strided
    return is_sparse or any(map(_is_large, value[:_MAX_ITEMS]))


def _without_hooks(module: torch.nn.Module) -> torch.nn.Module:
    """TorchScript would try to compile the hooks."""
    del vars(module)["__prepare_scriptable__"]
    for handle in vars(module).pop("_dropout_hooks"):
        handle.remove()
    return getattr(module, "__prepare_scriptable__", lambda: module)()
