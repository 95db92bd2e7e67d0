"""Positional encodings of nodes. `ptr` holds the node offsets of a batch's separate graphs."""

import time

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyg_spectral.graph import GraphOperator, host
from pyg_spectral.graph.normalization import degree, laplacian_entries
from pyg_spectral.kernels.cpu import walks
from pyg_spectral.kernels.cpu.eigenvectors import small_eigenvectors
from pyg_spectral.spectral.eigen import check_basis_size, leftmost_eigenvectors
from pyg_spectral.spectral.fourier import laplacian_eigenpairs
from pyg_spectral.spectral.laplacian import host_laplacian

_PYGS_DENSE_NODES = 2000  # up to here, its random walks count a repeated edge once
_GRAPHS_AT_ONCE = 256  # between two chances for Ctrl-C
_PATIENCE = 2.0  # seconds before a progress bar appears


def return_probabilities(graph: GraphOperator, length: int, ptr: np.ndarray) -> Tensor:
    """Return the `[N, length]` diagonals of the powers of PyG's transition matrix."""
    weight, size = graph.weights().detach(), graph.num_nodes
    rows, transposed = (_rows(graph, axis) for axis in (0, 1))
    degrees = host.to_array(degree(graph.edge_list[0], weight, size))
    values = (1 / np.maximum(degrees, 1)).repeat(np.diff(rows[0]))
    if (repeats := walks.repeated_entries(*rows)).any():
        is_small = (np.diff(ptr) <= _PYGS_DENSE_NODES).repeat(np.diff(rows[0][ptr]))
        values[repeats & is_small] = 0
    out, nodes = np.empty((size, length), values.dtype), walks.nearby_groups(*rows)
    done, count = 0, 2 * walks.WALKS * torch.get_num_threads()
    if size <= count:
        walks.diagonals_of_powers(rows, transposed, values, nodes, out)
        return torch.from_numpy(out).to(graph.device)
    with tqdm(total=size, desc="random walks", unit="node", delay=_PATIENCE, leave=False) as bar:
        while len(part := nodes[done : done + count]):
            start = time.perf_counter()
            walks.diagonals_of_powers(rows, transposed, values, part, out)
            done, count = done + count, count * (4 if time.perf_counter() - start < 0.03 else 1)
            bar.update(len(part))
    return torch.from_numpy(out).to(graph.device)


def laplacian_eigenvectors(graph: GraphOperator, k: int, ptr: np.ndarray) -> Tensor:
    """Return each graph's k lowest eigenvectors under symmetric normalisation, as `[N, k]`.

    A graph of fewer nodes gets zeros for the rest, and a directed one its vectors' real parts.
    """
    check_basis_size(k, int(np.diff(ptr).max(initial=0)))
    (offsets, columns), order = _rows(graph, 0), graph.pattern.rows(0).order
    edges, weight = graph.edge_list, graph.weights().detach()
    by_source = slice(None) if order is None else host.to_array(order)
    values = host.to_array(laplacian_entries(edges, weight, graph.num_nodes, "sym")[0])[by_source]
    out, is_solved = np.zeros((graph.num_nodes, k), values.dtype), np.empty(len(ptr) - 1, bool)
    for first in range(0, len(is_solved), _GRAPHS_AT_ONCE):
        some = ptr[first : first + _GRAPHS_AT_ONCE + 1]
        small_eigenvectors(offsets, columns, values, some, out, is_solved[first:])
    for index in np.flatnonzero(~is_solved):
        (start, stop), part = ptr[index : index + 2].tolist(), graph
        if len(is_solved) > 1:
            entries = slice(offsets[start], offsets[stop])
            own = entries if order is None else order[entries]
            part = GraphOperator(edges[:, own] - start, weight[own], stop - start)
        out[start:stop, : stop - start] = _eigenvectors(part, min(k, stop - start))
    return torch.from_numpy(out).to(graph.device)


def _eigenvectors(graph: GraphOperator, k: int) -> np.ndarray:
    if not graph.is_undirected():
        vectors = leftmost_eigenvectors(host_laplacian(graph, "sym"), k)
        peaks = vectors[abs(vectors).argmax(0), np.arange(k)]
        return (vectors * (abs(peaks) / peaks)).real  # the phase that LAPACK gives
    return laplacian_eigenpairs(graph, "sym", k)[1]


def _rows(graph: GraphOperator, axis: int) -> tuple[np.ndarray, np.ndarray]:
    rows = graph.pattern.rows(axis)
    return rows.offsets.cpu().numpy(), rows.columns.cpu().numpy()
