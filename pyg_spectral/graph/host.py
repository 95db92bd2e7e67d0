"""Graphs as SciPy matrices, for the work that is done once and on the host."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral.kernels import cpu
from pyg_spectral.kernels.cpu.building import is_mirrored, list_edges
from pyg_spectral.kernels.cpu.runtime import as_array

_WORTH_A_KERNEL = 10_000  # entries


def to_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's numbers for reading only."""
    return as_array(tensor.detach().cpu())


def to_scipy(edge_index: Tensor, edge_weight: Tensor, num_nodes: int) -> csr_array:
    """Return the matrix whose entry (i, j) sums the weights of the edges i -> j."""
    source, target = to_array(edge_index)
    return csr_array((to_array(edge_weight), (source, target)), shape=(num_nodes, num_nodes))


def from_scipy(matrix: csr_array, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return a matrix's edges, with the device and dtype of `like`."""
    edge_index = kernels.empty((2, matrix.nnz), torch.empty(0, dtype=torch.long, device="cpu"))
    list_edges(matrix.indptr, matrix.indices, as_array(edge_index))
    return edge_index.to(like.device), torch.from_numpy(matrix.data).to(like, copy=True)


def is_symmetric(matrix: csr_array, tolerance: float = 0) -> bool:
    """Tell whether a canonical matrix has its transpose's entries, to a relative tolerance."""
    return is_mirrored(matrix.indptr, matrix.indices, matrix.data, float(tolerance))


def multiplier(matrix: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Return the product of a float64 matrix with a vector; on all threads, if it is large."""
    if matrix.nnz < _WORTH_A_KERNEL:
        return matrix.dot
    offsets, columns = (torch.from_numpy(a).int() for a in (matrix.indptr, matrix.indices))
    rows, values = kernels.Rows(offsets, columns, None), torch.from_numpy(matrix.data)

    def multiply(vector: np.ndarray) -> np.ndarray:
        out = values.new_empty(1, matrix.shape[0], 1)
        cpu.product(rows, values, torch.from_numpy(vector).view(1, -1, 1), out, 1, ())
        return out.numpy().ravel()

    return multiply
