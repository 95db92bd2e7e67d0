"""Every private API of torch, PyG and Numba that the package calls.

`tests/test_compat.py` has a test for each. If one is gone, a warning names it and a safe substitute
takes over, so that plain eager layers still run.
"""

import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numba
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch_geometric.data import Batch
from torch_geometric.utils import cumsum


def _warn_of_missing(name: str, effect: str) -> None:
    warnings.warn(
        f"pyg_spectral relies on {name}, which the installed version lacks, so {effect}. "
        "Upgrade pyg_spectral",
        stacklevel=2,
    )


def _find(library: Any, name: str, substitute: Any, effect: str) -> Any:
    try:
        return attrgetter(name)(library)
    except AttributeError:
        _warn_of_missing(f"{library.__name__}.{name}", effect)
        return substitute


# torch

_functorch_is_active = _find(
    torch, "_C._are_functorch_transforms_active", lambda: False, "torch.func fails on its layers"
)
_find(forward_ad, "_current_level", None, "its layers have no forward-mode gradients")
has_storage: Callable[[Tensor], bool] = _find(
    torch, "_C._has_storage", lambda tensor: True, "batched gradients fail on its layers"
)


def _assert_now(condition: Any, message: str = "A size is out of range") -> None:
    if not condition:
        raise RuntimeError(message)


_assert_async = _find(torch, "_assert_async", _assert_now, "index checks synchronise the device")
assume = _find(torch, "_check", _assert_now, "batches of graphs do not compile whole")


def assert_async(condition: Tensor, message: str) -> None:
    """Assert on the device, without waiting for it where it can do that. Apple's cannot."""
    try:
        _assert_async(condition, message)
    except NotImplementedError:
        _assert_now(condition, message)


map_leaves = _find(
    torch,
    "utils._pytree.tree_map_only",
    lambda kind, function, content: content,
    "a checkpoint whose optimiser holds NumPy's numbers does not load",
)


def uncompiled(model: Any) -> Any:
    """Return the module that `torch.compile` wrapped, which has the class and the attributes."""
    return getattr(model, "_orig_mod", model)


def is_transformed() -> bool:
    """Tell whether `torch.func` or forward-mode differentiation is at work."""
    return _functorch_is_active() or getattr(forward_ad, "_current_level", -1) >= 0


_NO_DROPOUT = "accelerate leaves F.dropout to torch"
_backward_pass_id = _find(torch, "_C._current_graph_task_id", lambda: 0, _NO_DROPOUT)
_saved_tensor_hooks = _find(torch, "_C._autograd._top_saved_tensors_default_hooks", id, _NO_DROPOUT)
_dispatch_modes = _find(torch, "_C._len_torch_dispatch_stack", lambda: 1, "each call is slower")


def may_be_checkpointed() -> bool:
    """Tell whether activation checkpointing may run this code again, or is doing so now."""
    return (
        not torch.is_grad_enabled() or _backward_pass_id() != -1 or bool(_saved_tensor_hooks(True))
    )


def is_in_make_fx() -> bool:
    return _dispatch_modes() > 0 and get_proxy_mode() is not None


def version_counter(tensor: Tensor) -> object:
    """Return what changes whenever torch edits the tensor in place."""
    if not hasattr(tensor, "_version"):
        _warn_of_missing("Tensor._version", "pooling on a GPU prepares its clusters on every call")
        return object()
    return tensor._version


def uncoalesced(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return a COO matrix's indices and values as they are stored. TorchScript compiles this."""
    if matrix.is_coalesced():
        return matrix.indices(), matrix.values()
    return matrix._indices(), matrix._values()


MODULE_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_GLOBAL_HOOKS = tuple(f"_global{name}" for name in MODULE_HOOKS)


def has_hooks(module: Any, names: tuple[str, ...] = MODULE_HOOKS) -> bool:
    """Tell whether a module may have hooks of these kinds; by default, of torch's own."""
    for name in names:
        hooks = getattr(module, name, None)
        if hooks is None:
            _warn_of_missing(f"{type(module).__name__}.{name}", "it runs at PyG's speed")
        if hooks is None or hooks:
            return True
    return False


def must_be_called(module: torch.nn.Module) -> bool:
    """Tell whether calling a module may do more than its class's `forward`."""
    is_patched = "forward" in module.__dict__
    return is_patched or has_hooks(module) or has_hooks(torch.nn.modules.module, _GLOBAL_HOOKS)


# PyG

FUSED_STEP_HOOKS = (
    "_message_and_aggregate_forward_pre_hooks",
    "_message_and_aggregate_forward_hooks",
)
MESSAGE_HOOKS = FUSED_STEP_HOOKS + tuple(
    f"_{step}_forward_{when}hooks"
    for step in ("propagate", "message", "aggregate")
    for when in ("pre_", "")
)


def keep_propagate(cls: Any) -> None:
    """Make PyG neither replace a class's `propagate`, nor swap it while an explainer runs."""
    cls.propagate = cls._orig_propagate = cls._jinja_propagate = cls.propagate


def cached_graph(layer: Any, is_tensor: bool) -> tuple[Any, Tensor | None] | None:
    """Return the normalised graph that `cached=True` has kept for inputs of this kind, if any."""
    if is_tensor:
        return getattr(layer, "_cached_edge_index", None)
    matrix = getattr(layer, "_cached_adj_t", None)
    return None if matrix is None else (matrix, None)


def caches_features(layer: Any) -> bool:
    """Tell whether an `SGConv` or `SSGConv` keeps, or has kept, its propagated features."""
    state = layer.__dict__
    return layer.cached or state.get("_cached_x", state.get("_cached_h")) is not None


def explainer_mask(layer: Any) -> Tensor | None:
    """Return an explainer's factor for each edge that is no self-loop, if it has set any."""
    if layer._edge_mask is None or layer._loop_mask is None:
        return None
    mask = layer._edge_mask[layer._loop_mask]
    return mask.sigmoid() if layer._apply_sigmoid else mask


def record_slices(batch: Batch, **layouts: tuple[Tensor, Tensor | None]) -> None:
    """Tell a batch each graph's length and offset in new attributes, so that it splits right."""
    if hasattr(batch, "_slice_dict"):
        slices = {key: cumsum(counts.cpu()) for key, (counts, _) in layouts.items()}
        offsets = {key: offset for key, (_, offset) in layouts.items()}
        batch._slice_dict = {**batch._slice_dict, **slices}
        batch._inc_dict = {**batch._inc_dict, **offsets}


# Numba

_has_nrt_option = _find(numba, "core.cpu.CPUTargetOptions._nrt", None, "its kernels are slower")
WITHOUT_REFERENCE_COUNTS: dict[str, Any] = {"_nrt": False} if _has_nrt_option else {}


def cache_through(kernel: Any, wrap: Callable[[Any], Any]) -> None:
    """Turn a kernel's disk cache on, with `wrap` around the object that reads and writes files."""
    try:
        cache = numba.core.caching.FunctionCache(kernel.py_func)
        cache._cache_file = wrap(cache._cache_file)
        # Numba probes the folder before each save, outside of that object.
        cache._impl.locator.ensure_cache_path = lambda: None
        kernel._cache = cache
    except RuntimeError:
        pass  # No folder is writable, so every process compiles.
    except AttributeError:
        _warn_of_missing("Numba's FunctionCache", "every process compiles its kernels")
