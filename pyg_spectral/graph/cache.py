"""Recognises graphs that were prepared before."""

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral.graph import formats
from pyg_spectral.graph.modes import lasting, needs_grad
from pyg_spectral.graph.operator import Graph, GraphOperator
from pyg_spectral.graph.pattern import same_content


class _Entry:
    """An operator, with private copies of the arrays that it was read from."""

    def __init__(self, key: Hashable, graph: Adj, size: tuple[int, int]) -> None:
        self.key = key
        _, indices, values = formats.stored_arrays(graph)
        with lasting():
            detach = values is not None and values.requires_grad
            self.operator = GraphOperator(graph.detach() if detach else graph, None, size)
            if formats.is_matrix(graph):
                self.indices = [index.clone() for index in indices]
            else:
                self.indices = [self.operator.pattern.edge_index]
            self.values = None if values is None else values.clone()
        self._reweighted: list[GraphOperator] = []

    def holds(self, key: Hashable, indices: list[Tensor], values: OptTensor) -> bool:
        return self.key == key and all(
            map(same_content, [*self.indices, self.values], [*indices, values])
        )

    def weighted(self, edge_weight: Tensor) -> GraphOperator:
        if needs_grad(edge_weight):
            return self.operator.weighted(edge_weight)
        weight = edge_weight.detach()
        weight = weight.squeeze(1) if weight.dim() == 2 else weight
        known = self._reweighted
        operator = next((op for op in known if op.has_weights(weight)), None)
        if operator is None:
            operator = self.operator.weighted(weight)
            self._reweighted = [operator, *known[:1]]
        return operator


# Lets layers share what any of them prepared. An entry lives only while a layer holds it.
_shared: weakref.WeakValueDictionary[Hashable, _Entry] = weakref.WeakValueDictionary()


class GraphCache:
    """One layer's last few graphs, matched by content. It copies and pickles as empty.

    Lists are replaced, never edited, so threads need no lock: a race only repeats some work.
    """

    def __init__(self, capacity: int = 4) -> None:
        self._capacity = capacity
        self._entries: list[_Entry] = []
        self.token = torch.empty(1, device="cpu")  # stands for the layer in a compiled program

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphCache, (self._capacity,)

    def prepare(self, graph: Graph, edge_weight: OptTensor, size: tuple[int, int]) -> GraphOperator:
        """Return the operator of a graph with `size` sources and targets."""
        if isinstance(graph, GraphOperator):
            is_as_given = edge_weight is None and graph.size == size
            return graph if is_as_given else GraphOperator(graph, edge_weight, size)
        formats.check_format(graph, edge_weight)
        formats.check_matrix_size(graph, size)
        layout, indices, values = formats.stored_arrays(graph)
        if formats.is_matrix(graph) and (edge_weight is not None or needs_grad(values)):
            return self.prepare(*formats.read_edges(graph, edge_weight), size)

        key = (layout, size, indices[-1].shape, indices[-1].device)
        entries, shared = self._entries, _shared.get(key)
        candidates = entries if shared is None or shared in entries else [*entries, shared]
        entry = next((e for e in candidates if e.holds(key, indices, values)), None)
        if entry is None:
            entry = _shared[key] = _Entry(key, graph, size)
        self._entries = [entry, *(e for e in entries if e is not entry)][: self._capacity]
        return entry.operator if edge_weight is None else entry.weighted(edge_weight)


_by_owner = WeakIdKeyDictionary()


def cache_of(owner: object, capacity: int = 4) -> GraphCache:
    """Return a cache that lives as long as some object does."""
    return _by_owner.get(owner) or _by_owner.setdefault(owner, GraphCache(capacity))
