import torch
from torch import Tensor
from torch_geometric import transforms
from torch_geometric.data import Data

from pyg_spectral._checks import all_finite, check_count
from pyg_spectral._modes import at_least_float32, needs_grad
from pyg_spectral.coarsening.data import weights_of
from pyg_spectral.graph import GraphOperator, host
from pyg_spectral.kernels.cpu.walks import repeated_entries
from pyg_spectral.transforms.base import check_data, operator_of
from pyg_spectral.transforms.hops import features_of, hop_of


class FeaturePropagation(transforms.FeaturePropagation):
    """Fills in missing features by `propagation <https://arxiv.org/abs/2111.12128>`_.

    Each iteration multiplies by `D^-1/2 A D^-1/2` and restores the known values. The weights are
    `edge_weight`, else an `edge_attr` of one number per edge. Without any, a repeated edge counts
    once, as in PyG.

    Args:
        missing_mask: True where a value of `x` is missing; it has the shape of `x`.
        num_iterations: The number of hops.

    Example:
        >>> data = Data(torch.tensor([[3.0], [torch.nan]]), torch.tensor([[0, 1], [1, 0]]))
        >>> FeaturePropagation(data.x.isnan())(data).x.flatten()
        tensor([3., 3.])
    """

    def __init__(self, missing_mask: Tensor, num_iterations: int = 40) -> None:
        if not isinstance(missing_mask, Tensor) or missing_mask.dtype != torch.bool:
            raise TypeError("'missing_mask' must be a tensor of booleans, such as x.isnan()")
        super().__init__(missing_mask, check_count(num_iterations, "num_iterations"))

    def forward(self, data: Data) -> Data:
        check_data(data, self)
        graph = operator_of(data, self, weights_of(data) if "edge_index" in data else None)
        x = features_of(data, self, graph)
        if self.missing_mask.shape != data.x.shape:
            raise ValueError(
                f"'missing_mask' has shape {list(self.missing_mask.shape)}, "
                f"but 'x' has {list(data.x.shape)}"
            )
        if "edge_index" in data and graph.own_weight(None) is None:
            graph = _without_repeats(graph)
        hop, missing = hop_of(graph, x), self.missing_mask.to(x.device).reshape(x.shape)
        out = known = at_least_float32(x).masked_fill(missing, 0)
        # Multiplying by the mask is several times faster than selecting, but would spread a NaN.
        is_recorded = needs_grad(x, graph.own_weight(None))
        factors = missing.to(known.dtype) if all_finite(known) and not is_recorded else None
        for _ in range(self.num_iterations):
            out = hop(out)
            if factors is None:
                out = torch.where(missing, out, known)
            else:
                torch.addcmul(known, out, factors, out=out)
        data.x = out.to(x.dtype).reshape(data.x.shape)
        return data


def _without_repeats(graph: GraphOperator) -> GraphOperator:
    """Give each later copy of an edge the weight 0."""
    offsets, columns, order, _ = graph.pattern.rows(1)
    repeats = repeated_entries(host.to_array(offsets), host.to_array(columns))
    if not repeats.any():
        return graph
    weight = torch.from_numpy(~repeats).to(graph.device, torch.float32)
    return graph.weighted(weight if order is None else weight[order.argsort()])
