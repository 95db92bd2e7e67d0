from typing import Any

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import Tensor

from pyg_spectral._checks import check_count
from pyg_spectral.graph import Graph, host
from pyg_spectral.nn.conv.fourier_conv import FourierConv
from pyg_spectral.ops.dense import matmul
from pyg_spectral.ops.recurrence import MAX_TERMS


class SplineFilterConv(FourierConv):
    """A `FourierConv` whose gains are a sum of K cubic B-splines over the eigenvalues.

    The knots are evenly spaced from the lowest eigenvalue to the highest. For K below 4 the degree
    is K - 1. The other arguments are `FourierConv`'s.

    Example:
        >>> SplineFilterConv(8, 4, 5, torch.tensor([[0, 1], [1, 0]])).weight.shape
        torch.Size([5, 8, 4])
    """

    splines: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        edge_index: Graph,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.K = check_count(K, "K", 1, MAX_TERMS)
        super().__init__(in_channels, out_channels, edge_index, *args, **kwargs)
        points, degree = host.to_array(self.eigenvalues).astype(float), min(3, self.K - 1)
        points = (points - points[0]) / (np.ptp(points) or 1)
        knots = np.pad(np.linspace(0, 1, self.K - degree + 1), degree, mode="edge")
        table = BSpline.design_matrix(points, knots, degree).toarray()
        self.register_buffer("splines", torch.from_numpy(table).to(self.eigenvalues))

    def _num_weights(self) -> int:
        return self.K

    def response(self) -> Tensor:
        gains = matmul(self.splines.to(self.weight.dtype), self.weight.flatten(1))
        return gains.view(-1, self.in_channels, self.out_channels)
