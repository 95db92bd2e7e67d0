"""Weighted sums of a sparse matrix's powers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pyg_spectral.graph import Matrix, SparseMatrix
from pyg_spectral.graph.modes import needs_grad
from pyg_spectral.graph.primitive import Primitive
from pyg_spectral.graph.products import as_addends, multiply


def power_sum(
    matrix: Matrix, x: Tensor, coefficients: Tensor, rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return `sum_k coefficients[k] matrix^k @ x` and `x` itself, each at some distinct rows.

    The last hop is taken only for those rows, the first hop back only from them, and nothing is
    saved between the two. `x` comes back so that a penalty on it adds no `[N, C]` gradient.
    """
    if len(coefficients) > 1 and not matrix.is_stepwise and not needs_grad(coefficients):
        coefficients = coefficients.to(x.dtype, copy=True)  # The backward pass keeps them.
        if rows is None:
            return _PowerSum.apply(matrix, x.unsqueeze(0), coefficients).squeeze(0), x
        return _AtRows.apply(matrix, x, coefficients, rows)
    start = _take(x, rows)
    total, power = coefficients[0] * start, x
    for hops in range(1, len(coefficients)):
        is_last = hops == len(coefficients) - 1 and not matrix.is_stepwise
        if is_last and rows is not None and isinstance(matrix, SparseMatrix):
            return total + coefficients[hops] * multiply(matrix.select(rows), power), start
        power = multiply(matrix, power)
        total = total + coefficients[hops] * _take(power, rows)
    return total, start


def _take(x: Tensor, rows: Tensor | None) -> Tensor:
    return x if rows is None else x.index_select(-2, rows)


class _PowerSum(Primitive):
    schema = "power_sum(Tensor x, Tensor coefficients) -> Tensor"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, coefficients: Tensor) -> Tensor:
        term = as_addends(coefficients, x)
        scale, total = term(len(coefficients) - 1)
        for k in reversed(range(len(coefficients) - 1)):  # Horner's rule
            scale, total = 1, matrix.step(total, scale, [term(k)])
        return total

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, coefficients: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[1:]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        return _PowerSum.apply(matrix.t(), grad, *kept), None


class _AtRows(Primitive):
    schema = "power_sum_at_rows(Tensor x, Tensor coefficients, Tensor rows) -> (Tensor, Tensor)"

    @staticmethod
    def run(matrix: SparseMatrix, x: Tensor, coefficients: Tensor, rows: Tensor) -> Any:
        # Summing a few rows of each power reads less than Horner's rule, which adds all of `x`.
        (first, *middle, last), start, power = coefficients.tolist(), _take(x, rows), x[None]
        out = first * start
        for coefficient in middle:
            power = matrix.step(power)
            out.add_(_take(power[0], rows), alpha=coefficient)
        matrix.select(rows).step(power, last, [(1, out[None])], out[None])
        return out, start

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, coefficients: Tensor, rows: Tensor) -> Any:
        return x.new_empty(rows.size(0), x.size(1)), x.new_empty(rows.size(0), x.size(1))

    @staticmethod
    def keep(needs: Sequence[bool], out: Any, *args: Any) -> tuple[Any, ...]:
        return args[1:]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, *grads: Tensor) -> Any:
        return _FromRows.apply(matrix, *grads, *kept), None, None


class _FromRows(Primitive):
    """The adjoint of `_AtRows`."""

    schema = (
        "power_sum_from_rows(Tensor x, Tensor direct, Tensor coefficients, Tensor rows) -> Tensor"
    )

    @staticmethod
    def run(
        matrix: SparseMatrix, x: Tensor, direct: Tensor, coefficients: Tensor, rows: Tensor
    ) -> Tensor:
        *rest, scale = coefficients.tolist()
        total, hop = x[None], matrix.select(rows).t()
        for coefficient in reversed(rest):
            total = hop.step(total, scale)
            total[0].index_add_(0, rows, coefficient * x)  # Its `alpha` would take a slow path.
            hop, scale = matrix.t(), 1
        return total[0].index_add_(0, rows, direct).detach()

    @staticmethod
    def empty(matrix: Matrix, x: Tensor, *_: Tensor) -> Tensor:
        return x.new_empty(matrix.num_rows, x.size(1))

    @staticmethod
    def keep(needs: Sequence[bool], out: Tensor, *args: Any) -> tuple[Any, ...]:
        return args[2:]

    @staticmethod
    def backward(matrix: Matrix, needs: Sequence[bool], kept: Any, grad: Tensor) -> Any:
        return *_AtRows.apply(matrix, grad, *kept), None, None
