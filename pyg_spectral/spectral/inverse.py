"""Solving linear systems on thin graphs, such as chains, strips and trees."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from pyg_spectral.kernels.cpu.cholesky import count_fill, factor_rows, substitute

_CHUNK = 1 << 28  # multiply-adds between two chances for Ctrl-C


def inverse_of(matrix: csr_array, shift: float, max_fill: int) -> Callable[[Tensor], None] | None:
    """Return what overwrites a float64 `[N, C]` block x with `(matrix + shift I)^-1 x`.

    That sum must be positive definite. The result is None if its Cholesky factor, in the given
    order of the nodes, has more than `max_fill` entries.
    """
    size = matrix.shape[0]
    parent, counts = np.empty(size, np.int32), np.empty(size, np.int64)
    if not count_fill(matrix.indptr, matrix.indices, parent, counts, max_fill):
        return None
    starts, fill = counts.cumsum() - counts, counts.sum()
    factors = starts, starts.copy(), np.empty(fill, np.int32), np.empty(fill), np.empty(size)
    arrays = matrix.indptr, matrix.indices, matrix.data
    rows = _CHUNK // int(counts.max(initial=1)) ** 2 + 1
    for first in range(0, size, rows):
        factor_rows(arrays, shift, parent, factors, first, min(first + rows, size))

    def solve(x: Tensor) -> None:
        for forward in (True, False):
            substitute(factors, x.numpy(), forward)

    return solve
