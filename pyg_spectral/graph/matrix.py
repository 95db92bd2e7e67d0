"""A sparse matrix whose product can be differentiated any number of times."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph.blocks import on_blocks
from pyg_spectral.graph.modes import lasting, needs_grad
from pyg_spectral.graph.pattern import WORTH_SHARING, Pattern, same_content


class SparseMatrix:
    """A value for each edge of a pattern. Its rows are the targets, or the sources for `side` 0."""

    def __init__(self, pattern: Pattern, values: Tensor, side: int = 1) -> None:
        self.pattern, self.values, self.side = pattern, values, side
        self._sorted_values: dict[int, Tensor] = {}  # by side; shared with the transpose
        self._remembered: dict[Hashable, Any] = {}

    @property
    def num_rows(self) -> int:
        return self.pattern.size[self.side]

    @property
    def is_learned(self) -> bool:
        return needs_grad(self.values)

    def t(self) -> "SparseMatrix":
        transpose = SparseMatrix(self.pattern, self.values, 1 - self.side)
        transpose._sorted_values, transpose._remembered = self._sorted_values, self._remembered
        return transpose

    def remember(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Keep a constant that is derived from this matrix, and holds for its transpose too."""
        if key not in self._remembered:
            with lasting():
                self._remembered[key] = build()
        return self._remembered[key]

    def to_host_dense(self) -> Tensor:
        """Return the matrix on the CPU, in float64."""
        edges, values = self.pattern.edge_index.cpu(), self.values.detach().cpu().double()
        dense = values.new_zeros(self.pattern.size).index_put_(
            tuple(edges), values, accumulate=True
        )
        return dense.t() if self.side else dense

    def select(self, rows: Tensor) -> "SparseMatrix":
        """Return some distinct rows of a matrix that is not learned."""
        return SparseMatrix(*self.pattern.select(self.side, rows, self._row_values()))

    def __matmul__(self, x: Tensor) -> Tensor:
        """Multiply a `[..., N, C]` signal of the matrix's precision."""
        return on_blocks(lambda blocks: _Product.apply(blocks, self.values, self), x)

    def step(
        self,
        x: Tensor,
        scale: float = 1.0,
        addends: Sequence[kernels.Addend] = (),
        out: Tensor | None = None,
    ) -> Tensor:
        """Return `scale * self @ x` plus up to two addends, on `[B, N, C]` blocks.

        Where no gradient is recorded this is one pass that fills `out`, which may be an addend
        but not `x`. Otherwise `out` is left alone.
        """
        if needs_grad(self.values, x, *(signal for _, signal in addends)):
            total = _Product.apply(x, self.values, self)
            total = total if scale == 1 else scale * total
            for coefficient, signal in addends:
                total = total.add(signal, alpha=coefficient)
            return total
        if out is None:
            out = kernels.empty((x.size(0), self.num_rows, x.size(2)), x)
        if out.numel() > 0:
            offsets, columns, _ = self.pattern.rows(self.side)
            kernels.backend(x).product(offsets, columns, self._row_values(), x, out, scale, addends)
        return out

    def _row_values(self) -> Tensor:
        if self.side not in self._sorted_values:
            order, values = self.pattern.rows(self.side).order, self.values.detach()
            with lasting():
                values = values if order is None else values.index_select(0, order)
            twin = (
                self._sorted_values.get(1 - self.side) if values.numel() >= WORTH_SHARING else None
            )
            if twin is not None and same_content(twin, values):
                values = twin
            self._sorted_values[self.side] = values
        return self._sorted_values[self.side]


def pair_products(x: Tensor, pairs: Tensor) -> Tensor:
    """Return the inner product of each `[2, E]` pair of `x`'s rows, with no `[E, C]` tensor."""
    blocks = x.unsqueeze(0)
    return _EntryProducts.apply(blocks, blocks, Pattern(pairs, (len(x), len(x))), 0)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(x, values)
        return matrix.step(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        matrix, grad_x, grad_values = ctx.matrix, None, None
        if ctx.needs_input_grad[1]:
            x, _ = ctx.saved_tensors
            grad_values = _EntryProducts.apply(grad, x, matrix.pattern, matrix.side)
        if ctx.needs_input_grad[0]:
            grad_x = matrix.t().step(grad)
        return grad_x, grad_values, None


class _EntryProducts(torch.autograd.Function):
    """`left @ right.T`, at the pattern's entries only."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, pattern: Pattern, side: int) -> Tensor:
        ctx.pattern, ctx.side, ctx.is_one_tensor = pattern, side, left is right
        ctx.save_for_backward(left, right)
        rows, columns = pattern.edge_index[side], pattern.edge_index[1 - side]
        return kernels.backend(left).entry_products(rows, columns, left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        left, right = ctx.saved_tensors
        matrix = SparseMatrix(ctx.pattern, grad, ctx.side)
        grad_left = matrix.step(right)
        if ctx.is_one_tensor:
            return matrix.t().step(left, 1, [(1, grad_left)], out=grad_left), None, None, None
        return grad_left, matrix.t().step(left), None, None
