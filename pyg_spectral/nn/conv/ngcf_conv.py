from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral._checks import check_count, check_share, check_weights
from pyg_spectral.nn.conv.lightgcn_conv import LightGCNConv
from pyg_spectral.nn.linear import apply_linear
from pyg_spectral.ops.dropout import dropout


class NGCFConv(LightGCNConv):
    r"""The convolution of `NGCF <https://arxiv.org/abs/1905.08108>`_, by the paper's formula.

    .. math::
        X' = \mathrm{LeakyReLU}((S + I) X W_1 + ((S X) \odot X) W_2)

    S is `LightGCNConv`'s matrix. The layer adds I itself and ignores the graph's self-loops, so
    both forms of `BipartiteAdjacency` give the same result.

    Args:
        in_channels: Input width, or -1 to take it from the first input.
        out_channels: Output width.
        dropout: The share of the output that is dropped in training.
        negative_slope: The LeakyReLU's.
        **kwargs: Arguments of `LightGCNConv`.

    Shapes:
        - x: `[..., N, in_channels]`
        - output: `[..., N, out_channels]`

    Example:
        >>> NGCFConv(8, 4)(torch.randn(2, 8), torch.tensor([[0, 1], [1, 0]])).shape
        torch.Size([2, 4])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        dropout: float = 0.1,
        negative_slope: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keeps_loops = False
        self.in_channels = check_count(in_channels, "in_channels", least=-1)
        self.out_channels = check_count(out_channels, "out_channels")
        check_weights(2, self.in_channels, self.out_channels)
        self.dropout, self.negative_slope = check_share(dropout, "dropout"), negative_slope
        self.lin_sum = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.lin_product = Linear(
            in_channels, out_channels, bias=False, weight_initializer="glorot"
        )

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin_sum.reset_parameters()
        self.lin_product.reset_parameters()

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError("NGCFConv takes users and items in one tensor; see BipartiteAdjacency")
        near = self._convolve(x, edge_index, edge_weight)
        if torch.jit.is_scripting():
            out = self.lin_sum(near + x) + self.lin_product(near * x)
            return F.dropout(F.leaky_relu(out, self.negative_slope), self.dropout, self.training)
        else:  # TorchScript skips this branch only if it is one.
            out = apply_linear(self.lin_sum, near + x) + apply_linear(self.lin_product, near * x)
            return dropout(F.leaky_relu_(out, self.negative_slope), self.dropout, self.training)
