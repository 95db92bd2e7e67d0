"""Ready responses for `spectral_filter`: functions from eigenvalues to gains.

Their parameters may be tensors that require gradients, except for the edge of an ideal filter.
"""

import math

import torch
from torch import Tensor

from pyg_spectral.graph.checks import check_count
from pyg_spectral.spectral.filtering import Response

_MAX_FILTERS = 100


def heat(time: float | Tensor = 1.0) -> Response:
    """Diffusion: `exp(-time * eigenvalue)`."""
    _check_not_negative(time, "time")
    return lambda eigenvalues: torch.exp(-time * eigenvalues)


def tikhonov(smoothness: float | Tensor = 1.0) -> Response:
    """Denoising: the y that minimises `|y - x|^2 + smoothness * y^T L y`."""
    _check_not_negative(smoothness, "smoothness")
    return lambda eigenvalues: 1 / (1 + smoothness * eigenvalues)


def low_pass(cutoff: float | Tensor, softness: float | Tensor = 0.0) -> Response:
    """1 up to `cutoff`, then 0: a jump, best with `jackson`, or a sigmoid of scale `softness`."""
    _check_not_negative(softness, "softness")
    if softness == 0:
        return lambda eigenvalues: (eigenvalues <= cutoff).to(eigenvalues.dtype)
    return lambda eigenvalues: torch.sigmoid((cutoff - eigenvalues) / softness)


def high_pass(cutoff: float | Tensor, softness: float | Tensor = 0.0) -> Response:
    """What `low_pass` leaves out."""
    low = low_pass(cutoff, softness)
    return lambda eigenvalues: 1 - low(eigenvalues)


def band_pass(
    low: float | Tensor, high: float | Tensor, softness: float | Tensor = 0.0
) -> Response:
    """What lies between two cutoffs."""
    if not low < high:
        raise ValueError(f"'low' must be below 'high' (got {low} and {high})")
    below, up_to = low_pass(low, softness), low_pass(high, softness)
    return lambda eigenvalues: up_to(eigenvalues) - below(eigenvalues)


def mexican_hat(num_filters: int = 6, lambda_max: float = 2.0) -> Response:
    """Hammond et al.'s wavelet bank: a low-pass, then `s e exp(-s e)` at falling scales s."""
    count, lowest = check_count(num_filters, "num_filters", 2, _MAX_FILTERS), float(lambda_max) / 20
    _check_not_negative(lambda_max, "lambda_max")
    scales = torch.linspace(
        math.log(2 / lowest), -math.log(lambda_max), count - 1, dtype=torch.float64
    ).exp()

    def bank(eigenvalues: Tensor) -> Tensor:
        scaled = scales.to(eigenvalues)[:, None] * eigenvalues
        low = 1.2 / math.e * torch.exp(-((eigenvalues / (0.4 * lowest)) ** 4))
        return torch.vstack([low, scaled * torch.exp(-scaled)])

    return bank


def meyer(num_filters: int = 6, lambda_max: float = 2.0) -> Response:
    """Meyer's wavelet bank, an octave apart. The squares of its gains sum to 1."""
    count = check_count(num_filters, "num_filters", 2, _MAX_FILTERS)
    _check_not_negative(lambda_max, "lambda_max")
    starts = float(lambda_max) / 2.0 ** torch.arange(count - 1, 0, -1, dtype=torch.float64)

    def bank(eigenvalues: Tensor) -> Tensor:
        # Each filter hands over to the next between a start and its double.
        t = (eigenvalues / starts.to(eigenvalues)[:, None] - 1).clamp(0, 1)
        angle = math.pi / 2 * t**4 * (35 - 84 * t + 70 * t**2 - 20 * t**3)
        ones = torch.ones_like(eigenvalues)
        return torch.vstack([ones, angle.sin()]) * torch.vstack([angle.cos(), ones])

    return bank


def _check_not_negative(value: float | Tensor, name: str) -> None:
    if not (torch.as_tensor(value) >= 0).all():
        raise ValueError(f"'{name}' must not be negative (got {value})")
