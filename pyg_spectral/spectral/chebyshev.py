"""The Chebyshev basis of a signal, and fitting Chebyshev series to values."""

import math

import scipy.fft
import torch
from torch import Tensor

from pyg_spectral._checks import check_count
from pyg_spectral._modes import at_least_float32, working_dtype
from pyg_spectral.graph import Graph, host, recipes
from pyg_spectral.graph.normalization import AS_GIVEN, DEFAULT_NORMALIZATION, check_normalization
from pyg_spectral.ops.eigenbasis import chebyshev_values
from pyg_spectral.ops.lookup import operator_for
from pyg_spectral.ops.recurrence import MAX_TERMS, polynomial_terms


def chebyshev_basis(
    x: Tensor,
    edge_index: Graph,
    K: int,
    edge_weight: Tensor | None = None,
    normalization: str | None = DEFAULT_NORMALIZATION,
    lambda_max: float | Tensor | None = None,
    batch: Tensor | None = None,
) -> Tensor:
    """Return the `[K, ..., N, F]` terms `T_k(L) x` that `ChebConv` mixes, with its arguments.

    Example:
        >>> chebyshev_basis(torch.tensor([[1.0], [0.0]]), torch.tensor([[0, 1], [1, 0]]), 3)[..., 0]
        tensor([[ 1.,  0.],
                [ 0., -1.],
                [ 1.,  0.]])
    """
    check_normalization(normalization, AS_GIVEN)
    graph, K = operator_for(x, edge_index, edge_weight), check_count(K, "K", 1, MAX_TERMS)
    bound = None if lambda_max is None else torch.as_tensor(lambda_max, dtype=working_dtype(x))
    matrix = graph.matrix(recipes.rescaled_laplacian(normalization), working_dtype(x), bound, batch)
    terms = polynomial_terms(matrix, at_least_float32(x), K, by_term=True)
    return terms.movedim(-2, 0).to(x.dtype).contiguous()


def chebyshev_nodes(count: int) -> Tensor:
    """Return the roots of `T_count`, falling from near 1 to near -1, in float64."""
    return torch.cos(
        (torch.arange(count, dtype=torch.float64, device="cpu") + 0.5) * math.pi / count
    )


def fit_series(values: Tensor, K: int) -> Tensor:
    """Return the first K coefficients of the polynomial through `[..., n]` values at the nodes."""
    count = values.size(-1)
    if not (values.requires_grad or count * K < 1 << 20):  # The table would take seconds.
        series = scipy.fft.dct(host.to_array(values))[..., :K] / count
        series[..., 0] /= 2
        return torch.from_numpy(series).to(values)
    table = chebyshev_values(chebyshev_nodes(count), K) * (2 / count)
    table[:, 0] /= 2
    return values @ table.to(values)
