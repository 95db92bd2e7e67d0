from collections.abc import Callable

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor, SparseTensor

from pyg_spectral.nn.fast import FastGCN, dense, plain_graph


class LabelPropagation(FastGCN, pyg.LabelPropagation):
    """PyG's `LabelPropagation` (Zhu and Ghahramani, 2002), with its arguments.

    Example:
        >>> path, known = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.tensor([0])
        >>> LabelPropagation(2, 0.9)(torch.tensor([1, 0, 0]), path, known).argmax(1)
        tensor([1, 1, 1])
    """

    @torch.no_grad()
    def forward(  # type: ignore[override]
        self,
        y: Tensor,
        edge_index: Adj,
        mask: OptTensor = None,
        edge_weight: OptTensor = None,
        post_step: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        y, (graph, edge_weight) = dense(y), plain_graph(edge_index, edge_weight)
        # PyG normalises only a graph without weights. `propagate` takes any other as it is.
        if edge_weight is None and not (isinstance(graph, SparseTensor) and graph.has_value()):
            is_labels = y.dtype == torch.long and y.numel() == len(y)
            like = torch.empty(len(y), 0, device=y.device) if is_labels else y
            if like.dtype in (torch.float32, torch.float64):
                graph = self._normalized(like, edge_index, None) or graph
        return pyg.LabelPropagation.forward(self, y, graph, mask, edge_weight, post_step)


class CorrectAndSmooth(pyg.CorrectAndSmooth):
    """PyG's `CorrectAndSmooth` (Huang et al., 2021), with its arguments."""

    def __init__(
        self,
        num_correction_layers: int,
        correction_alpha: float,
        num_smoothing_layers: int,
        smoothing_alpha: float,
        autoscale: bool = True,
        scale: float = 1.0,
    ) -> None:
        correction = num_correction_layers, correction_alpha
        smoothing = num_smoothing_layers, smoothing_alpha
        super().__init__(*correction, *smoothing, autoscale, scale)
        self.prop1, self.prop2 = LabelPropagation(*correction), LabelPropagation(*smoothing)
