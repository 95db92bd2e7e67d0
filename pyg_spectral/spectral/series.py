"""Chebyshev series: one polynomial of a sparse matrix, applied with no stack of terms."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_spectral.graph import SparseMatrix
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.spectral.chebyshev import chebyshev_values, clenshaw, recur


def chebyshev_nodes(count: int) -> Tensor:
    """Return the roots of `T_count`, falling from near 1 to near -1, in float64."""
    return torch.cos(
        (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * math.pi / count
    )


def fit_series(values: Tensor, K: int) -> Tensor:
    """Return the first K coefficients of the polynomial through `[..., n]` values at the nodes."""
    count = values.size(-1)
    table = chebyshev_values(chebyshev_nodes(count), K) * (2 / count)
    table[:, 0] /= 2
    return values @ table.to(values)


def chebyshev_series(matrix: SparseMatrix, x: Tensor, coefficients: Tensor) -> Tensor:
    """Return `sum_k coefficients[k] T_k(matrix) @ x`, for `[K]` or per-channel `[K, C]` ones."""

    def apply(blocks: Tensor) -> Tensor:
        own, width = coefficients, blocks.size(2)
        if own.dim() == 2 and width > own.size(1):  # Signals were folded into channels.
            own = own.repeat(1, width // own.size(1))
        # The product walks the graph once for each binary digit of the width, so round it up.
        padding = 0 if width >= 16 else (1 << (width - 1).bit_length()) - width
        if padding:
            blocks, own = F.pad(blocks, (0, padding)), F.pad(own, (0, padding * (own.dim() - 1)))
        if matrix.is_learned:
            out = clenshaw([matrix], lambda k: (1.0, own[k] * blocks), len(own))
        else:
            out = _Series.apply(blocks, own, matrix)
        return out[..., :width].contiguous() if padding else out

    return on_blocks(apply, x)


class _Series(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, coefficients: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, coefficients)
        if (
            coefficients.dim() == 2 or not x.is_cpu
        ):  # Elsewhere, reading a number stalls the device.
            return clenshaw([matrix], lambda k: (1.0, coefficients[k] * x), len(coefficients))
        numbers = coefficients.tolist()
        return clenshaw([matrix], lambda k: (numbers[k], x), len(numbers))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (x, coefficients), matrix = ctx.saved_tensors, ctx.matrix.t()
        if x is None:
            return _Series.apply(grad, coefficients, matrix), None, None
        # The gradient's own terms give both results, so the forward pass keeps none.
        grad, x = grad.contiguous(), x.contiguous()
        grad_x, products = torch.zeros_like(x) if ctx.needs_input_grad[0] else None, []
        for coefficient, term in zip(
            coefficients, recur([matrix], grad, len(coefficients)), strict=True
        ):
            term = term.clone() if torch.is_grad_enabled() else term  # Autograd keeps this one.
            shared = coefficient.dim() == 0
            product = (
                torch.vdot(x.view(-1), term.view(-1)) if shared else (x.conj() * term).sum((0, 1))
            )
            products.append(product.real)
            if grad_x is not None:
                grad_x.addcmul_(term, coefficient)
        return grad_x, torch.stack(products), None
