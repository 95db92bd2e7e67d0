"""A sparse matrix, as the kernels take it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.graph.modes import lasting, needs_grad
from pyg_spectral.graph.pattern import Pattern, is_worth_sharing, same_content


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
    def num_entries(self) -> int:
        return self.values.numel()

    @property
    def learned_values(self) -> Tensor | None:
        return self.values if needs_grad(self.values) else None

    @property
    def is_stepwise(self) -> bool:
        """Whether autograd must see each product, and not a whole recurrence at once."""
        return needs_grad(self.values)

    def t(self) -> "SparseMatrix":
        transpose = SparseMatrix(self.pattern, self.values, 1 - self.side)
        transpose._sorted_values, transpose._remembered = self._sorted_values, self._remembered
        return transpose

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return self if values is self.values else SparseMatrix(self.pattern, values, self.side)

    def remember(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Keep a constant that is derived from this matrix, and holds for its transpose too."""
        if key not in self._remembered:
            with lasting():
                self._remembered[key] = build()
        return self._remembered[key]

    def to_host_dense(self) -> Tensor:
        """Return the matrix on the CPU, in float64."""
        edges, values = self.pattern.edge_index.cpu(), self.values.detach().cpu().double()
        dense = values.new_zeros(self.pattern.size)
        dense.index_put_(tuple(edges), values, accumulate=True)
        return dense.t() if self.side else dense

    def select(self, rows: Tensor) -> "SparseMatrix":
        """Return some distinct rows, without gradients. A backward pass asks for the same again."""
        known, part = self._remembered.get(("selected", self.side), (None, None))
        if not same_content(known, rows):
            with lasting():
                part = SparseMatrix(*self.pattern.select(self.side, rows, self._row_values()))
                self._remembered["selected", self.side] = rows.clone(), part
        return part

    def step(
        self,
        x: Tensor,
        scale: float = 1.0,
        addends: Sequence[kernels.Addend] = (),
        out: Tensor | None = None,
    ) -> Tensor:
        """Return `scale * self @ x` plus up to two addends, in one pass and without gradients.

        All are `[B, N, C]` blocks. `out` may be an addend, but not `x`.
        """
        if out is None:
            out = kernels.empty((x.size(0), self.num_rows, x.size(2)), x)
        if out.numel() > 0:
            rows = self.pattern.rows(self.side)
            kernels.backend(x).product(rows, self._row_values(), x, out, scale, addends)
        return out

    def _row_values(self) -> Tensor:
        if self.side not in self._sorted_values:
            order, values = self.pattern.rows(self.side).order, self.values.detach()
            with lasting():
                values = values if order is None else values.index_select(0, order)
            twin = self._sorted_values.get(1 - self.side)
            if twin is not None and is_worth_sharing(values) and same_content(twin, values):
                values = twin
            self._sorted_values[self.side] = values
        return self._sorted_values[self.side]
