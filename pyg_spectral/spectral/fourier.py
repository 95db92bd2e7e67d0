"""The Laplacian's eigenvectors, and filtering in that basis."""

from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral._checks import check_channels, check_count, check_signal
from pyg_spectral.graph import Graph, GraphOperator
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_symmetric_normalization
from pyg_spectral.ops.eigenbasis import filter_in_basis
from pyg_spectral.spectral.eigen import MAX_DENSE_NODES, lowest_eigenpairs
from pyg_spectral.spectral.laplacian import host_laplacian


def fourier_basis(
    edge_index: Graph,
    edge_weight: OptTensor = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    num_nodes: int | None = None,
    k: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return an undirected graph's ascending `[k]` eigenvalues and `[N, k]` eigenvectors.

    Without `k`, all N come from a dense solver, which is refused above 10,000 nodes. With it, the
    lowest come from a sparse one. Both work in float64, and no gradient reaches the weights. Each
    vector's largest entry is positive.

    Example:
        >>> fourier_basis(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), normalization=None)[0][1:]
        tensor([1., 3.])
    """
    check_symmetric_normalization(normalization)
    graph = GraphOperator(edge_index, edge_weight, num_nodes)
    count = graph.num_nodes if k is None else check_count(k, "k", 1, graph.num_nodes)
    if graph.num_nodes > MAX_DENSE_NODES and count > min(
        graph.num_nodes // 10, 10**9 // graph.num_nodes
    ):
        raise ValueError(
            f"{count:,} eigenvectors of {graph.num_nodes:,} nodes are too many: a dense "
            f"decomposition stops at {MAX_DENSE_NODES:,} nodes. Ask for a few of the lowest ('k', "
            "or a layer's 'num_frequencies'), or use a polynomial filter such as ChebConv"
        )
    graph.check_undirected("A Fourier basis")
    laplacian, like = host_laplacian(graph, normalization), graph.weights().detach()
    signed = bool((like < 0).any())
    values, vectors = lowest_eigenpairs((laplacian + laplacian.T) / 2, count, signed)
    if not signed:  # Such a Laplacian has no negative eigenvalue, so these are rounded zeros.
        values = values.masked_fill(values < 1e-15 * laplacian.diagonal().max(initial=0), 0)
    if count > 0:
        vectors *= vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    return values.to(like), vectors.to(like).contiguous()


def fourier_transform(x: Tensor, eigenvectors: Tensor) -> Tensor:
    """Return a `[..., N, F]` signal's `[..., k, F]` coefficients."""
    _check_rows(x, eigenvectors.size(0), "nodes")
    return eigenvectors.t().to(x.dtype) @ x


def inverse_fourier_transform(coefficients: Tensor, eigenvectors: Tensor) -> Tensor:
    """Return the `[..., N, F]` signal that has these `[..., k, F]` coefficients."""
    _check_rows(coefficients, eigenvectors.size(1), "frequencies")
    return eigenvectors.to(coefficients.dtype) @ coefficients


def fourier_filter(eigenvectors: Tensor, x: Tensor, response: Tensor) -> Tensor:
    """Mix a signal's channels by one `[in, out]` matrix of `response` for each frequency."""
    _check_rows(x, eigenvectors.size(0), "nodes")
    check_channels(x, response.size(1))
    return filter_in_basis(eigenvectors, x, response)


def _check_rows(x: Tensor, count: int, what: str) -> None:
    check_signal(x)
    if x.size(-2) != count:
        raise ValueError(f"The signal has {x.size(-2)} rows, but the basis has {count} {what}")
