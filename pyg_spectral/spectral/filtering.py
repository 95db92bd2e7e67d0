"""Any function of the Laplacian's eigenvalues, by Chebyshev approximation."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import scipy.fft
import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.graph import Graph, SparseMatrix, host
from pyg_spectral.graph.checks import check_count, first_true
from pyg_spectral.graph.modes import eager_only, widened, working_dtype
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_normalization, degree
from pyg_spectral.graph.operator import operator_for
from pyg_spectral.spectral.chebyshev import (
    MAX_TERMS,
    chebyshev_sum,
    chebyshev_terms,
    chebyshev_values,
)
from pyg_spectral.spectral.series import chebyshev_nodes, chebyshev_series, fit_series

Response: TypeAlias = Callable[[Tensor], Tensor]

_MAX_K = 2000
_SAMPLES = 8  # of the response, for each term


@eager_only
def spectral_filter(
    x: Tensor,
    edge_index: Graph,
    response: Response | Sequence[Response],
    K: int = 30,
    edge_weight: OptTensor = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    lambda_max: float | Tensor | None = None,
    jackson: bool = False,
) -> Tensor:
    """Return `response(L) @ x` on an undirected graph, approximated in K - 1 sparse products.

    Gradients reach `x`, the weights and whatever `response` computes with.

    Args:
        x: `[..., N, F]` signals.
        edge_index: The graph. A `GraphOperator` keeps its preparation from call to call.
        response: Maps a tensor of eigenvalues to gains. A list of R such functions, or one that
            returns `[R, E]` gains, gives `[R, ..., N, F]` from one pass.
        K: Chebyshev terms. A sharper response needs more.
        edge_weight: Weights of at least 0.
        normalization: As for `ChebConv`.
        lambda_max: No less than the largest eigenvalue. By default 2, or without normalisation
            twice the largest degree. A tighter one makes the same K more accurate.
        jackson: Damp the ripples around a jump in the response, at the price of a softer edge.

    Example:
        >>> x, pair = torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]])
        >>> spectral_filter(x, pair, lambda eigenvalues: torch.exp(-eigenvalues)).flatten()
        tensor([0.5677, 0.4323])
    """
    matrix, bound = _prepare(x, edge_index, edge_weight, normalization, lambda_max)
    coefficients = _coefficients(response, K, bound, jackson, matrix.values)
    if coefficients.dim() == 1:
        return chebyshev_series(matrix, widened(x), coefficients).to(x.dtype)
    terms = chebyshev_terms(matrix, widened(x), K, by_term=True).movedim(-2, 0)
    with torch.autocast(x.device.type, enabled=False):
        return torch.tensordot(coefficients.to(terms.dtype), terms, 1).to(x.dtype)


@eager_only
def inverse_spectral_filter(
    coefficients: Tensor,
    edge_index: Graph,
    response: Response | Sequence[Response],
    K: int = 30,
    edge_weight: OptTensor = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    lambda_max: float | Tensor | None = None,
    jackson: bool = False,
) -> Tensor:
    """Undo `spectral_filter` with the same arguments, such as a wavelet bank.

    It inverts the polynomials that were really applied, so the round trip is exact to rounding for
    any K. For changed coefficients it gives the signal that fits them best in least squares.
    """
    matrix, bound = _prepare(coefficients, edge_index, edge_weight, normalization, lambda_max)
    series = _coefficients(response, K, bound, jackson, matrix.values)
    parts = widened(coefficients)
    if series.dim() == 1:
        series, parts = series[None], parts[None]
    if parts.dim() < 3 or len(parts) != len(series):
        raise ValueError(
            f"{len(series)} responses need coefficients [{len(series)}, ..., N, F] (got "
            f"{list(coefficients.shape)})"
        )
    with torch.autocast(parts.device.type, enabled=False):
        terms = torch.tensordot(series.t().to(parts.dtype), parts, 1).movedim(0, -2)
        inverse = _inverse_energy(series)
    return chebyshev_series(matrix, chebyshev_sum(matrix, terms), inverse).to(coefficients.dtype)


def _prepare(
    x: Tensor,
    graph: Graph,
    weight: OptTensor,
    normalization: str | None,
    lambda_max: float | Tensor | None,
) -> tuple[SparseMatrix, float]:
    check_normalization(normalization)
    operator, dtype = operator_for(x, graph, weight), working_dtype(x)
    operator.check_undirected("A spectral filter")
    weight = operator.weights(dtype).detach()
    if weight.numel() > 0 and weight.min() < 0:
        raise ValueError(
            f"Edge {first_true(weight < 0)} has a negative weight, so eigenvalues may be too"
        )
    largest = 1.0  # on the diagonal, which lambda_max can neither fall below nor double
    if normalization is None and weight.numel() > 0:
        source, target = operator.pattern.edge_index
        largest = float(
            degree(source, weight.masked_fill(source == target, 0), operator.num_nodes).max()
        )
    bound = 2 * largest if lambda_max is None else float(lambda_max)
    if operator.num_edges > 0 and not bound >= largest * (1 - 1e-6):
        raise ValueError(
            f"'lambda_max' is {bound}, but the largest eigenvalue is at least {largest}"
        )
    bound = bound or 2.0
    return operator.rescaled_laplacian(
        dtype, normalization, torch.tensor(bound, dtype=dtype)
    ), bound


def _coefficients(
    response: Response | Sequence[Response], K: int, bound: float, jackson: bool, like: Tensor
) -> Tensor:
    K = check_count(K, "K", 1, _MAX_K)
    eigenvalues = ((chebyshev_nodes(max(_SAMPLES * K, 512)) + 1) * bound / 2).to(like)

    def sample(function: Response) -> Tensor:
        gains = torch.as_tensor(function(eigenvalues.clone()))
        gains = gains.expand_as(eigenvalues) if gains.dim() == 0 else gains
        if gains.dim() > 2 or gains.size(-1) != len(eigenvalues) or gains.is_complex():
            raise ValueError(
                f"A response must give a real gain for each eigenvalue (got {list(gains.shape)})"
            )
        if not gains.isfinite().all():
            place = (~gains.isfinite()).nonzero()[0, -1]
            raise ValueError(
                f"The response is not finite at eigenvalue {float(eigenvalues[place]):g}"
            )
        return gains.to(like)

    gains = sample(response) if callable(response) else torch.vstack([sample(r) for r in response])
    with torch.autocast(like.device.type, enabled=False):
        series = fit_series(gains, K)
    if not jackson:
        return series
    k, angle = torch.arange(K, dtype=torch.float64), math.pi / (K + 1)
    damping = ((K + 1 - k) * torch.cos(angle * k) + torch.sin(angle * k) / math.tan(angle)) / (
        K + 1
    )
    return series * damping.to(series)


def _inverse_energy(series: Tensor) -> Tensor:
    """Return the series of `1 / sum_r p_r^2`, as long as the dtype's precision calls for."""
    nodes = chebyshev_nodes(2 * MAX_TERMS)
    with torch.no_grad():
        energy = (
            (chebyshev_values(nodes, series.size(1)) @ series.cpu().double().t()).square().sum(1)
        )
        sizes = torch.from_numpy(abs(scipy.fft.dct(host.to_array(1 / energy))))
    needed = (sizes > max(torch.finfo(series.dtype).eps, 1e-12) * sizes[0]).nonzero()
    if not energy.min() > 1e-6 * energy.max() or needed.max() >= _MAX_K:
        raise ValueError(
            "These responses all but vanish at some eigenvalue, so they have no inverse"
        )
    count = int(needed.max()) + 1
    table = chebyshev_values(chebyshev_nodes(count), series.size(1)).to(series)
    return fit_series(1 / (table @ series.t()).square().sum(1), count)
