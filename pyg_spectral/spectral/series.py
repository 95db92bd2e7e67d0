"""Chebyshev series: one polynomial of a sparse matrix, applied with no stack of terms."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.graph import Matrix, SparseMatrix
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.primitive import Primitive
from pyg_spectral.graph.products import as_addends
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


def chebyshev_series(matrix: Matrix, x: Tensor, coefficients: Tensor) -> Tensor:
    """Return `sum_k coefficients[k] T_k(matrix) @ x`, for `[K]` or per-channel `[K, C]` ones."""

    def apply(blocks: Tensor) -> Tensor:
        own, width = coefficients, blocks.size(2)
        if own.dim() == 2 and width > own.size(1):  # Signals were folded into channels.
            own = own.repeat(1, width // own.size(1))
        if matrix.is_stepwise:
            return clenshaw([matrix], lambda k: (1.0, own[k] * blocks), len(own))
        return _Series.apply(matrix, blocks, own)

    return on_blocks(apply, x)


class _Series(Primitive):
    schema = "chebyshev_series(Tensor x, Tensor coefficients) -> Tensor"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, coefficients: Tensor) -> Tensor:
        return clenshaw([matrix], as_addends(coefficients, x), len(coefficients))

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, coefficients: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[0] if needs[1] else None, args[1]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        if not needs[1]:
            return _Series.apply(matrix.t(), grad, kept[1]), None
        grad_x, grad_coefficients = _Gradients.apply(matrix.t(), grad, *kept, needs[0])
        return grad_x if needs[0] else None, grad_coefficients


class _Gradients(Primitive):
    """The gradient's own terms give both results, so the forward pass keeps none."""

    schema = (
        "chebyshev_series_gradients(Tensor grad, Tensor x, Tensor coefficients, bool needs_x) "
        "-> (Tensor, Tensor)"
    )

    @staticmethod
    def run(
        matrix: SparseMatrix, grad: Tensor, x: Tensor, coefficients: Tensor, needs_x: bool
    ) -> tuple[Tensor, Tensor]:
        grad, x = grad.contiguous(), x.contiguous()
        grad_x, products = x.new_zeros(x.shape if needs_x else 0), []
        terms = recur([matrix], grad, len(coefficients))
        for coefficient, term in zip(coefficients, terms, strict=True):
            term = term.clone() if torch.is_grad_enabled() else term  # Autograd keeps this one.
            if coefficient.dim() == 0:
                products.append(torch.vdot(x.view(-1), term.view(-1)))
            else:
                products.append((x.conj() * term).sum((0, 1)))
            if needs_x:
                grad_x.addcmul_(term, coefficient)
        return grad_x, torch.stack(products).real

    @staticmethod
    def empty(
        matrix: Matrix, grad: Tensor, x: Tensor, coefficients: Tensor, needs_x: bool
    ) -> tuple[Tensor, Tensor]:
        return x.new_empty(x.shape if needs_x else 0), coefficients.new_empty(coefficients.shape)
