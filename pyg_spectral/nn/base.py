"""What all layers share: the choice between the kernels and PyG's `propagate`."""

# No `__all__` here or in a layer's module: PyG's generated code star-imports them.

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import SumAggregation
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import spmm

from pyg_spectral._compat import MESSAGE_HOOKS, has_hooks, must_be_called
from pyg_spectral._modes import needs_torch_operators
from pyg_spectral.graph import GraphCache, GraphOperator, formats

_STEPS = ("message", "aggregate", "message_and_aggregate", "update")
_STOCK_MODULES = ("pyg_spectral.nn.", "torch_geometric.nn.")


def why_messages_are_needed(layer: MessagePassing) -> str | None:
    """Return why a layer must make its `[E, F]` messages, or None if a sparse product will do."""
    if layer.explain:
        return "an explainer is at work"
    if layer.decomposed_layers != 1:
        return "it has decomposed_layers"
    if has_hooks(layer, MESSAGE_HOOKS) or must_be_called(layer.aggr_module):
        return "it has message-passing hooks"
    step = overridden_step(layer)
    return step and f"it has its own {step}"


def overridden_step(layer: MessagePassing, steps: tuple[str, ...] = _STEPS) -> str | None:
    for step in steps:
        module = getattr(getattr(type(layer), step), "__module__", None) or ""
        if step in layer.__dict__ or not module.startswith(_STOCK_MODULES):
            return step
    return None


class SignalLayer:
    """Returns contiguous tensors, as PyG's layers do, so that `view` works on them."""

    # `ChebNet` sets this on its own layers, which pass node-major signals on without a copy.
    _keeps_layout = False

    def _contiguous_output(self, out: Tensor) -> Tensor:
        return out if self._keeps_layout else out.contiguous()


class KernelMessagePassing(SignalLayer, MessagePassing):
    """A layer that skips `propagate` unless a hook, explainer or override needs it."""

    node_dim: int
    __jit_ignored_attributes__ = ["_graphs"]  # noqa: RUF012
    _kernel_aggregations: tuple[type, ...] = (SumAggregation,)
    _stock_propagate = MessagePassing.propagate  # or the version that PyG generated for the class

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # PyG stores generated code on a class when it is first instantiated. A subclass that
        # inherited it would take it for the original, and so ignore explainer masks.
        if cls.propagate is cls._stock_propagate:
            cls.propagate = cls._stock_propagate = MessagePassing.propagate

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "add")
        with self._generating_propagate():
            MessagePassing.__init__(self, **kwargs)  # Skip that of PyG's ChebConv or LGConv.
        self._graphs = GraphCache()

    def __setstate__(self, state: dict[str, Any]) -> None:
        with self._generating_propagate():
            super().__setstate__(state)

    @classmethod
    @contextlib.contextmanager
    def _generating_propagate(cls) -> Iterator[None]:
        """Tell the `propagate` that PyG generates in this block from one that a user wrote."""
        is_stock = cls.propagate is cls._stock_propagate
        yield
        if is_stock:
            cls._stock_propagate = cls.propagate

    def _uses_kernels(self, x: Tensor) -> bool:
        return (
            self.fuse
            and type(self.aggr_module) in self._kernel_aggregations
            and self.node_dim in (-2, x.dim() - 2)
            and type(self).propagate is type(self)._stock_propagate
            and not (why_messages_are_needed(self) or needs_torch_operators())
        )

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
