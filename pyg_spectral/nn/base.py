"""What all layers share: the choice between the kernels and PyG's `propagate`."""

# No `__all__` here or in a layer's module: PyG's generated code star-imports them.

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_spectral.graph import GraphCache, GraphOperator, Operator, formats
from pyg_spectral.graph.lookup import prepare
from pyg_spectral.graph.modes import kernels_are_usable

_STEPS = ("message", "aggregate", "message_and_aggregate", "update")
_STOCK_MODULES = ("pyg_spectral.nn.", MessagePassing.__module__)
_HOOKS = tuple(
    f"_{step}_forward_{when}hooks"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate")
    for when in ("pre_", "")
)


class SignalLayer(torch.nn.Module):
    """Returns contiguous tensors, as PyG's layers do, so that `view` works on them."""

    # `ChebNet` sets this on its own layers, which pass node-major signals on without a copy.
    _keeps_layout = False

    def _laid_out(self, out: Tensor) -> Tensor:
        return out if self._keeps_layout else out.contiguous()


class KernelMessagePassing(SignalLayer, MessagePassing):
    """A `MessagePassing` layer that skips `propagate` whenever nobody could tell."""

    node_dim: int
    __jit_ignored_attributes__ = ["_graphs"]  # noqa: RUF012
    _kernel_aggregations: tuple[type, ...] = (SumAggregation,)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG stores generated code on a class when it is first instantiated. A subclass that
        # inherited it would take it for the original, and so ignore explainer masks.
        if cls._has_stock_propagate():
            cls.propagate = MessagePassing.propagate

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "add")
        MessagePassing.__init__(self, **kwargs)  # past the layer of PyG's that a drop-in extends
        self._graphs = GraphCache()

    @classmethod
    def _has_stock_propagate(cls) -> bool:
        # PyG's generated `propagate` is known by the class that is generated beside it.
        stock = cls.propagate is MessagePassing.propagate
        return stock or "CollectArgs" in cls.propagate.__globals__

    def _is_overridden(self, step: str) -> bool:
        owner = getattr(getattr(type(self), step), "__module__", None) or ""
        return step in self.__dict__ or not owner.startswith(_STOCK_MODULES)

    def _uses_kernels(self, x: Tensor) -> bool:
        return (
            kernels_are_usable()
            and self.fuse
            and type(self.aggr_module) in self._kernel_aggregations
            and not self.explain
            and self.decomposed_layers == 1
            and self.node_dim in (-2, x.dim() - 2)
            and not any(getattr(self, hooks) for hooks in _HOOKS)
            and not any(map(self._is_overridden, _STEPS))
            and self._has_stock_propagate()
        )

    def _prepare(
        self, x: Tensor, graph: Any, edge_weight: OptTensor, size: tuple[int, int]
    ) -> Operator:
        """Return the graph as the kernels take it."""
        return prepare(self._graphs, x, graph, edge_weight, size)

    def _edges(
        self, graph: Adj, edge_weight: OptTensor, size: tuple[int, int]
    ) -> tuple[Tensor, OptTensor]:
        """Return the graph as `propagate` takes it."""
        if not torch.jit.is_scripting():
            if isinstance(graph, GraphOperator):
                formats.check_size(graph.size, size)
                graph, edge_weight = graph.edges()[0], graph.own_weight(edge_weight)
            formats.check_format(graph, edge_weight)
        formats.check_matrix_size(graph, size)
        edge_index, edge_weight = formats.read_edges(graph, edge_weight)
        formats.check_bounds(edge_index, size)
        return edge_index.long(), edge_weight

    def _weigh(self, x_j: Tensor, weight: Tensor) -> Tensor:
        shape = [1] * x_j.dim()
        shape[self.node_dim] = weight.size(0)
        return weight.view(shape) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        return spmm(adj_t, x, reduce=self.aggr)
