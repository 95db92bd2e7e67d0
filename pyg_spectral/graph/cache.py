"""Recognises graphs that were prepared before."""

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric.typing import Adj, OptTensor

from pyg_spectral._modes import needs_grad, outside_inference_mode
from pyg_spectral.graph import formats
from pyg_spectral.graph.operator import Graph, GraphOperator
from pyg_spectral.graph.pattern import same_content


class _Entry:
    """A prepared graph, with private copies of the arrays that it was read from."""

    def __init__(self, key: Hashable, graph: Adj, size: tuple[int, int]) -> None:
        self.key = key
        _, indices, values = formats.stored_arrays(graph)
        with outside_inference_mode():
            detach = values is not None and values.requires_grad
            self.operator = GraphOperator(graph.detach() if detach else graph, None, size)
            self.arrays = [self.operator.edge_list]
            if formats.is_matrix(graph):
                self.arrays = [t if t is None else t.clone() for t in (*indices, values)]
        self._weighted: list[GraphOperator] = []

    def weighted(self, edge_weight: Tensor) -> GraphOperator:
        """Return the graph with weights. The last two constant ones are remembered."""
        if not isinstance(edge_weight, Tensor) or needs_grad(edge_weight):
            return self.operator.weighted(edge_weight)
        weight = edge_weight.squeeze(1) if edge_weight.dim() == 2 else edge_weight
        for operator in self._weighted:
            if same_content(operator.own_weight(None), weight):
                return operator
        operator = self.operator.weighted(weight.detach())
        self._weighted = [operator, *self._weighted[:1]]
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
        arrays: list[Any]
        if type(graph) is Tensor and graph.layout == torch.strided:
            layout: object = torch.strided
            arrays = [graph]
        elif isinstance(graph, GraphOperator):
            is_unchanged = edge_weight is None and graph.size == size
            return graph if is_unchanged else GraphOperator(graph, edge_weight, size)
        else:
            formats.check_format(graph, edge_weight)
            formats.check_matrix_size(graph, size)
            layout, arrays, values = formats.stored_arrays(graph)
            if formats.is_matrix(graph):
                if edge_weight is not None or needs_grad(values):
                    return self.prepare(*formats.read_edges(graph, edge_weight), size)
                arrays = [*arrays, values]

        key, entries = (layout, size, arrays[0].shape, arrays[0].device), self._entries
        for entry in (*entries, _shared.get(key)):
            if entry and entry.key == key and all(map(same_content, entry.arrays, arrays)):
                break
        else:
            entry = _shared[key] = _Entry(key, graph, size)
        if not entries or entry is not entries[0]:
            self._entries = [entry, *(e for e in entries if e is not entry)][: self._capacity]
        return entry.operator if edge_weight is None else entry.weighted(edge_weight)


_by_owner = WeakIdKeyDictionary()


def cache_of(owner: object, capacity: int = 4) -> GraphCache:
    """Return a cache that lives as long as some object does."""
    return _by_owner.get(owner) or _by_owner.setdefault(owner, GraphCache(capacity))
