"""A sparse matrix, as the kernels take it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral._modes import outside_inference_mode
from pyg_spectral.graph.pattern import Pattern, is_worth_sharing, same_content


class SparseMatrix:
    """A value for each edge of a pattern. Its rows are the targets, or the sources for `axis` 0."""

    def __init__(self, pattern: Pattern, values: Tensor, axis: int = 1) -> None:
        self.pattern, self.values, self.axis = pattern, values, axis
        self.num_rows, self.num_entries = pattern.size[axis], values.numel()
        # Both are shared with the transpose.
        self._csr: dict[int, tuple[kernels.Rows, Tensor]] = {}  # by axis
        self._remembered: dict[Hashable, Any] = {}

    @property
    def needs_autograd(self) -> bool:
        """Whether autograd must see each product, since the values need gradients."""
        return self.values.requires_grad and torch.is_grad_enabled()

    def t(self) -> "SparseMatrix":
        transpose = SparseMatrix(self.pattern, self.values, 1 - self.axis)
        transpose._csr, transpose._remembered = self._csr, self._remembered
        return transpose

    def with_values(self, values: Tensor) -> "SparseMatrix":
        return self if values is self.values else SparseMatrix(self.pattern, values, self.axis)

    def remember(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Keep a constant that is derived from this matrix, and holds for its transpose too."""
        if key not in self._remembered:
            with outside_inference_mode():
                self._remembered[key] = build()
        return self._remembered[key]

    def to_host_dense(self) -> Tensor:
        """Return the matrix on the CPU, in float64."""
        edges, values = self.pattern.edge_index.cpu(), self.values.detach().cpu().double()
        dense = values.new_zeros(self.pattern.size)
        dense.index_put_(tuple(edges), values, accumulate=True)
        return dense.t() if self.axis else dense

    def select(self, rows: Tensor) -> "SparseMatrix":
        """Return some distinct rows, without gradients. A backward pass asks for the same again."""
        known, part = self._remembered.get(("selected", self.axis), (None, None))
        if not same_content(known, rows):
            with outside_inference_mode():
                part = SparseMatrix(*self.pattern.select(self.axis, rows, self._sorted()[1]))
                self._remembered["selected", self.axis] = rows.clone(), part
        return part

    def step(
        self,
        x: Tensor,
        scale: float = 1.0,
        addends: Sequence[kernels.Addend] = (),
        out: Tensor | None = None,
    ) -> Tensor:
        """Return `scale * self @ x` plus up to two addends, in one pass and without gradients.

        All are `[N, C]` or `[B, N, C]`. `out` may be an addend, but not `x`.
        """
        if out is None:
            out = kernels.empty((*x.shape[:-2], self.num_rows, x.shape[-1]), x)
        if out.numel() > 0:
            rows, values = self._csr.get(self.axis) or self._sorted()
            backend = kernels.backend(x if x.is_complex() else values)
            backend.product(rows, values, x, out, scale, addends)
        return out

    def _sorted(self) -> tuple[kernels.Rows, Tensor]:
        """Return the pattern and the values in CSR order, which are made on first use."""
        if self.axis not in self._csr:
            rows, values = self.pattern.rows(self.axis), self.values.detach()
            with outside_inference_mode():
                values = values if rows.order is None else values.index_select(0, rows.order)
            transposed = self._csr.get(1 - self.axis)
            if transposed and is_worth_sharing(values) and same_content(transposed[1], values):
                values = transposed[1]
            self._csr[self.axis] = rows, values
        return self._csr[self.axis]
