from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import zeros
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.graph.checks import check_count, check_signal
from pyg_spectral.graph.modes import widened, working_dtype
from pyg_spectral.graph.normalization import (
    DEFAULT_NORMALIZATION,
    check_normalization,
    laplacian_entries,
    loops_last,
    rescaled_entries,
    weights_or_ones,
)
from pyg_spectral.nn.base import KernelMessagePassing
from pyg_spectral.nn.linear import is_plain, weight_of
from pyg_spectral.spectral.chebyshev import MAX_TERMS, chebyshev_values
from pyg_spectral.spectral.plans import chebyshev_filter


class ChebConv(KernelMessagePassing):
    r"""The convolution of `ChebNet <https://arxiv.org/abs/1606.09375>`_; PyG's `ChebConv`.

    .. math::
        X' = \sum_{k=0}^{K-1} T_k(\hat L) X \Theta_k, \qquad \hat L = 2 L / \lambda_{max} - I

    With `A[i, j]` the weight of edge i -> j and D its row sums, the matrix that is applied is the
    transpose of the L below, as in PyG. Self-loops are ignored.

    Args:
        in_channels: Input width, or -1 to take it from the first input.
        out_channels: Output width.
        K: Number of terms; the filter reaches K - 1 hops.
        normalization: `"sym"` for `I - D^-1/2 A D^-1/2`, `"rw"` for `I - D^-1 A`, `None` for
            `D - A`.
        bias: Whether to learn a bias.
        **kwargs: Arguments of `MessagePassing`.

    Shapes:
        - x: `[..., N, in_channels]`
        - edge_index: `[2, E]`, a transposed sparse matrix or a `GraphOperator`
        - edge_weight: `[E]`, optional
        - batch: `[N]`, optional
        - lambda_max: a number, or one for each graph of `batch`. By default, twice the largest
          entry of each graph's L, which is 2 for a normalised one.
        - output: `[..., N, out_channels]`

    Example:
        >>> path = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> ChebConv(8, 16, K=3)(torch.randn(5, 3, 8), path).shape
        torch.Size([5, 3, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str | None = DEFAULT_NORMALIZATION,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_normalization(normalization)
        self.in_channels = check_count(in_channels, "in_channels", least=-1)
        self.out_channels = check_count(out_channels, "out_channels")
        self.normalization = normalization
        self.lins: Any = torch.nn.ModuleList(
            Linear(self.in_channels, self.out_channels, bias=False, weight_initializer="glorot")
            for _ in range(check_count(K, "K", least=1, most=MAX_TERMS))
        )
        self.register_parameter(
            "bias", torch.nn.Parameter(torch.empty(self.out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in self.lins:
            lin.reset_parameters()
        zeros(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        batch: OptTensor = None,
        lambda_max: OptTensor = None,
    ) -> Tensor:
        if not torch.jit.is_scripting():
            if not isinstance(x, Tensor):
                raise TypeError(
                    f"'x' must be one tensor (got {type(x).__name__}): a bipartite relation has "
                    "no Laplacian. Use LightGCNConv there, or join both sides into one graph"
                )
            if lambda_max is not None and not isinstance(lambda_max, Tensor):
                lambda_max = torch.tensor(lambda_max, dtype=working_dtype(x))
        check_signal(x)
        num_nodes, dtype = x.size(self.node_dim), working_dtype(x)

        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a plain test)
            if self._uses_kernels(x) and all(map(is_plain, self.lins)):
                operator = self._prepare(x, edge_index, edge_weight, (num_nodes, num_nodes))
                matrix = operator.rescaled_laplacian(dtype, self.normalization, lambda_max, batch)
                matrix = matrix if self.flow == "source_to_target" else matrix.t()
                weights = torch.stack([weight_of(lin, x) for lin in self.lins])
                return self._add_bias(chebyshev_filter(matrix, x, weights))

        edges, weight = self._edges(edge_index, edge_weight, (num_nodes, num_nodes))
        weight = weights_or_ones(edges, weight, dtype)
        entries, diagonal = laplacian_entries(edges, weight, num_nodes, self.normalization)
        entries, diagonal = rescaled_entries(edges, entries, diagonal, lambda_max, batch)
        edges, norm = loops_last(edges, entries, diagonal)

        out = self.lins[0](x)
        previous = current = widened(x)
        for k, lin in enumerate(self.lins):
            if k > 0:
                # propagate_type: (x: Tensor, norm: Tensor)
                moved = self.propagate(edges, x=current, norm=norm)
                previous, current = current, moved if k == 1 else 2 * moved - previous
                out = out + lin(current.to(x.dtype))
        return self._add_bias(out)

    def response(self, eigenvalues: Tensor, lambda_max: float = 2.0) -> Tensor:
        """Return the gain at each of the Laplacian's eigenvalues, as `[E, in, out]`."""
        weights = torch.stack([lin.weight for lin in self.lins])
        table = chebyshev_values(2 * eigenvalues.to(weights) / lambda_max - 1, len(weights))
        return torch.einsum("ek,koi->eio", table, weights)

    def message(self, x_j: Tensor, norm: Tensor) -> Tensor:
        return self._weigh(x_j, norm)

    def explain_message(self, inputs: Tensor, dim_size: Optional[int]) -> Tensor:  # noqa: UP045
        # PyG notices dropped self-loops by the message count, which misleads it when every node
        # has one.
        if self._edge_mask is None or self._loop_mask is None or dim_size is None:
            return super().explain_message(inputs, dim_size)
        mask = self._edge_mask[self._loop_mask]
        mask = mask.sigmoid() if self._apply_sigmoid else mask
        return self._weigh(inputs, torch.cat([mask, mask.new_ones(dim_size)]))

    def _add_bias(self, out: Tensor) -> Tensor:
        return out if self.bias is None else out + self.bias

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, K={len(self.lins)}, "
            f"normalization={self.normalization})"
        )
