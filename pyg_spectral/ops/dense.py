"""Dense products on the kernels' allocator and back end."""

import math
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral._compat import has_storage
from pyg_spectral._modes import is_eager, uses_custom_operators

SMALL = 1 << 24  # multiply-adds; below this, a Python autograd function costs more than it saves


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` for `[..., M, K] @ [K, N]` or `[B, M, K] @ [B, K, N]`."""
    is_compiled = torch.compiler.is_compiling()
    if is_compiled:  # An exported program keeps torch's own product, which every runtime has.
        pays = uses_custom_operators() and not torch.compiler.is_exporting()
    else:
        pays = left.numel() * right.size(-1) >= SMALL and is_eager()
    if not pays:
        return left @ right
    plain = left.is_cpu and right.is_cpu and left.dtype == right.dtype == torch.float32
    # The kernel checks no size, so torch gets whatever does not fit, and reports it.
    fits = left.size(-1) == right.size(-2) and right.shape[:-2] in ((), left.shape[:-2])
    if not (plain and fits) or torch.is_autocast_enabled("cpu"):
        return left @ right
    return _operator(left, right) if is_compiled else _Matmul.apply(left, right)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    out = kernels.empty((*left.shape[:-1], right.size(-1)), left)
    if right.dim() == 3:
        kernels.backend(left).dense_product(left, right, out)
    else:
        kernels.backend(left).dense_product(_rows(left)[None], right[None], _rows(out)[None])
    return out


def _rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.size(-1))


def _keep(ctx: Any, inputs: tuple[Tensor, Tensor], output: object) -> None:
    (left, right), (needs_left, needs_right) = inputs, ctx.needs_input_grad[:2]
    ctx.save_for_backward(left if needs_right else None, right if needs_left else None)
    ctx.is_batched, ctx.is_transposed = right.dim() == 3, bool(right.stride(-1) != 1)


def _gradients(ctx: Any, grad: Tensor, multiply: Any) -> tuple[Tensor | None, Tensor | None]:
    left, right = ctx.saved_tensors
    grad_left = None if right is None else multiply(grad, right.mT)
    if left is None:
        return grad_left, None
    if not ctx.is_batched:
        left, grad = _rows(left), _rows(grad)
    # In the weight's own layout, which spares autograd a transposing copy.
    return grad_left, multiply(grad.mT, left).mT if ctx.is_transposed else multiply(left.mT, grad)


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        _keep(ctx, (left, right), None)
        return _multiply(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        if not has_storage(grad):  # batched gradients
            return _gradients(ctx, grad, torch.matmul)
        return _gradients(ctx, grad, _Matmul.apply if torch.is_grad_enabled() else _multiply)


_operator = torch.library.custom_op("pyg_spectral::dense_product", _multiply, mutates_args=())
_operator.register_fake(lambda left, right: left.new_empty(*left.shape[:-1], right.size(-1)))
_operator.register_autograd(lambda ctx, grad: _gradients(ctx, grad, _operator), setup_context=_keep)
