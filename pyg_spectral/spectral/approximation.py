"""From responses, which are functions of the eigenvalues, to Chebyshev series."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import scipy.fft
import torch
from torch import Tensor

from pyg_spectral.graph import host
from pyg_spectral.graph.checks import check_count
from pyg_spectral.spectral.chebyshev import chebyshev_values
from pyg_spectral.spectral.series import chebyshev_nodes, fit_series

Response: TypeAlias = Callable[[Tensor], Tensor]

_USUAL_TERMS, _MAX_TERMS = 30, 2000
_TOLERANCE = 1e-3  # of the largest gain, where K is chosen here


@dataclasses.dataclass(frozen=True)
class Bank:
    """Responses that are spread over the spectrum; without `lambda_max`, over the filter's own."""

    gains: Callable[[Tensor, int, float], Tensor]
    num_filters: int
    lambda_max: float | None

    def __call__(self, eigenvalues: Tensor, bound: float = 2.0) -> Tensor:
        return self.gains(eigenvalues, self.num_filters, self.lambda_max or bound)


def approximate(
    response: Response | Sequence[Response],
    K: int | None,
    bound: float,
    jackson: bool,
    like: Tensor,
) -> Tensor:
    """Return `[K]` or `[R, K]` coefficients for eigenvalues from 0 to `bound`."""
    if K is None:
        K = _USUAL_TERMS if jackson else _enough_terms(response, bound, like)
    K = check_count(K, "K", 1, _MAX_TERMS)
    gains = _sample(response, chebyshev_nodes(max(8 * K, 512)), bound, like)
    series = fit_series(gains, K)
    if not jackson:
        return series
    k, angle = torch.arange(K, dtype=torch.float64), math.pi / (K + 1)
    damping = (K + 1 - k) * torch.cos(angle * k) + torch.sin(angle * k) / math.tan(angle)
    return series * (damping / (K + 1)).to(series)


def inverse_energy(series: Tensor) -> tuple[Tensor, float]:
    """Return the series of `1 / sum_r p_r^2` in float64, and that sum's largest over its least."""
    series = series.cpu().double()

    def energy(count: int) -> Tensor:
        return (
            (chebyshev_values(chebyshev_nodes(count), series.size(1)) @ series.t()).square().sum(1)
        )

    fine = energy(4 * _MAX_TERMS).detach()
    spread = float(fine.max() / fine.min())
    count = _terms_for(1 / fine, 1e-11) if spread < 1e6 else math.inf
    if count > _MAX_TERMS:
        raise ValueError(
            "These responses all but vanish at some eigenvalue, so they have no inverse"
        )
    return fit_series(1 / energy(int(count)), int(count)), spread


def _sample(
    response: Response | Sequence[Response], points: Tensor, bound: float, like: Tensor
) -> Tensor:
    if not callable(response):
        if not isinstance(response, Sequence) or isinstance(response, str) or len(response) == 0:
            raise TypeError(f"'response' must be a function or a list of them (got {response!r})")
        return torch.vstack([_sample(one, points, bound, like) for one in response])
    eigenvalues = ((points + 1) * bound / 2).to(like)
    given = eigenvalues.clone()
    gains = response(given, bound) if isinstance(response, Bank) else response(given)
    if callable(gains):
        raise TypeError("'response' returned a function; call it first, as in responses.heat(1.0)")
    gains = torch.as_tensor(gains)
    gains = gains.expand_as(eigenvalues) if gains.dim() == 0 else gains
    if gains.dim() > 2 or gains.size(-1) != len(points) or gains.is_complex():
        raise ValueError(
            f"A response must give a real gain for each eigenvalue (got {list(gains.shape)})"
        )
    if not gains.isfinite().all():
        place = (~gains.isfinite()).nonzero()[0, -1]
        raise ValueError(f"The response is not finite at eigenvalue {float(eigenvalues[place]):g}")
    return gains.to(like)


def _enough_terms(response: Response | Sequence[Response], bound: float, like: Tensor) -> int:
    gains = _sample(response, chebyshev_nodes(4 * _MAX_TERMS), bound, like)
    count = _terms_for(gains, _TOLERANCE)
    if count > _MAX_TERMS or not gains.any():  # All of a narrow response may lie between the nodes.
        warnings.warn(
            f"The response has a jump, or is too sharp for {_MAX_TERMS} terms, so {_USUAL_TERMS} "
            "give only a rough filter. Pass 'K', and for a jump jackson=True",
            stacklevel=6,
        )
        return _USUAL_TERMS
    return max(count, _USUAL_TERMS)


def _terms_for(values: Tensor, tolerance: float) -> int:
    """Count the terms whose rest sums to a share of the largest of some values at the nodes."""
    samples = host.to_array(values.detach().cpu().double()).reshape(-1, values.size(-1))
    sizes = abs(scipy.fft.dct(samples)) / values.size(-1)
    rest = sizes[:, ::-1].cumsum(1).max(0)
    return max(int((rest > tolerance * abs(samples).max()).sum()), 1)
