"""The ways in which torch may be running us, and what each allows."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.autograd import forward_ad

_NOTHING = contextlib.nullcontext()


def values_are_readable() -> bool:
    """Tell whether code may branch on a tensor's values."""
    if torch.jit.is_scripting():
        return True
    else:  # TorchScript skips this branch only if it is one.
        return not (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._are_functorch_transforms_active()
        )


def is_transformed() -> bool:
    """Tell whether `torch.func` or forward-mode gradients are at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_eager() -> bool:
    """Tell whether work may be done out of torch's sight, where no tracer or tangent follows."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed())


def kernels_are_usable() -> bool:
    """Tell whether our operators may run. Files for other runtimes must hold torch's own."""
    if not torch.compiler.is_compiling():
        return not torch.jit.is_tracing()
    is_for_onnx = torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    return not (is_for_onnx or is_transformed())


def needs_grad(*tensors: Tensor | None) -> bool:
    # An exported program may be trained later, whatever the mode in which it was made.
    records = torch.is_grad_enabled() or torch.compiler.is_exporting()
    return records and any(t is not None and t.requires_grad for t in tensors)


def check_no_tangents() -> None:
    """torch would take an operator that an exported program calls for one with tangent zero."""
    if forward_ad._current_level >= 0 and forward_ad._is_fwd_grad_enabled():
        raise RuntimeError("For forward-mode gradients, export layers with fuse = False")


def lasting() -> contextlib.AbstractContextManager[None]:
    """Make constants that outlive this call: ones made in inference mode would break training."""
    return _outside_inference_mode() if torch.is_inference_mode_enabled() else _NOTHING


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():  # The first turns gradients back on.
        yield


def working_dtype(x: Tensor) -> torch.dtype:
    """Return the real dtype in which sums over `x` are taken: half types use float32."""
    return torch.float64 if x.dtype in [torch.float64, torch.complex128] else torch.float32


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
