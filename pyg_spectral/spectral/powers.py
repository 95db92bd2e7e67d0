"""Weighted sums of a sparse matrix's powers."""

from typing import Any

import torch
from torch import Tensor

from pyg_spectral.graph import SparseMatrix
from pyg_spectral.graph.modes import needs_grad


def power_sum(
    matrix: SparseMatrix, x: Tensor, coefficients: Tensor, rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return `sum_k coefficients[k] matrix^k @ x` and `x` itself, each at some distinct rows.

    The last hop is taken only for those rows, the first hop back only from them, and nothing is
    saved between the two. `x` comes back so that a penalty on it adds no `[N, C]` gradient.
    """
    if len(coefficients) > 1 and not matrix.is_learned and not needs_grad(coefficients):
        return _PowerSum.apply(x, matrix, coefficients.tolist(), rows)
    start = _take(x, rows)
    total, power = coefficients[0] * start, x
    for hops, coefficient in enumerate(coefficients[1:], 1):
        if rows is not None and hops == len(coefficients) - 1 and not matrix.is_learned:
            return total + coefficient * (matrix.select(rows) @ power), start
        power = matrix @ power
        total = total + coefficient * _take(power, rows)
    return total, start


def _take(x: Tensor, rows: Tensor | None) -> Tensor:
    return x if rows is None else x.index_select(-2, rows)


def _horner(
    first_hop: SparseMatrix,
    hop: SparseMatrix,
    x: Tensor,
    coefficients: list[float],
    rows: Tensor | None,
) -> Tensor:
    """Apply the polynomial to a signal that is `x` at `rows` and zero elsewhere."""
    *rest, scale = coefficients
    total, matrix = x[None], first_hop
    for coefficient in reversed(rest):
        if rows is None:
            total = matrix.step(total, scale, [(coefficient, x[None])])
        else:
            total = matrix.step(total, scale)
            total[0].index_add_(0, rows, coefficient * x)  # Its `alpha` would take a slow path.
        matrix, scale = hop, 1
    return total[0]


class _PowerSum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: SparseMatrix, coefficients: list[float], rows: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        last_hop, start = matrix if rows is None else matrix.select(rows), _take(x, rows)
        ctx.matrix, ctx.last_hop, ctx.coefficients, ctx.rows = matrix, last_hop, coefficients, rows
        ctx.set_materialize_grads(False)
        if rows is None:
            return _horner(matrix, matrix, x, coefficients, None).detach(), start
        # Summing a few rows of each power reads less than Horner's rule, which adds all of `x`.
        out, power = coefficients[0] * start, x[None]
        for coefficient in coefficients[1:-1]:
            power = matrix.step(power)
            out.add_(_take(power[0], rows), alpha=coefficient)
        last_hop.step(power, coefficients[-1], [(1, out[None])], out[None])
        return out, start

    @staticmethod
    def backward(ctx: Any, grad: Any, direct: Any) -> tuple[Any, ...]:
        if grad is None:
            grad = torch.zeros_like(direct)
        total = _horner(ctx.last_hop.t(), ctx.matrix.t(), grad, ctx.coefficients, ctx.rows)
        if direct is not None:
            total = (
                total.add_(direct) if ctx.rows is None else total.index_add_(0, ctx.rows, direct)
            )
        return total, None, None, None
