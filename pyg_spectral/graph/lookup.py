"""From what the caller passes to an operator: a real one in eager code, else a traced one."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_spectral.graph import formats
from pyg_spectral.graph.cache import GraphCache, cache_of
from pyg_spectral.graph.checks import check_device, check_signal
from pyg_spectral.graph.modes import is_eager, kernels_are_usable
from pyg_spectral.graph.operator import GraphOperator
from pyg_spectral.graph.recipes import Size
from pyg_spectral.graph.traced import Operator, TracedOperator


def prepare(
    cache: GraphCache | None, x: Tensor, graph: Any, edge_weight: OptTensor, size: Size
) -> Operator:
    """Return the operator of a graph with `size` sources and targets, on the device of `x`.

    A function has no cache to hold its graph, so the caller's own object does, while it lives.
    """
    operator: Operator
    if isinstance(graph, TracedOperator):
        return graph
    if not is_eager():
        operator = _traced(cache, graph, edge_weight, size)
    else:
        if cache is None and not isinstance(graph, GraphOperator):
            formats.check_format(graph, edge_weight)  # Not every object can be an owner.
        operator = (cache or cache_of(graph, capacity=1)).prepare(graph, edge_weight, size)
    check_device(x, operator.edge_index, "x")
    return operator


def operator_for(x: Tensor, graph: Any, edge_weight: OptTensor) -> Operator:
    """Check a function's `[..., N, F]` signal, and prepare the graph that it lies on."""
    if not isinstance(x, Tensor):
        raise TypeError(f"'x' must be a tensor (got {type(x).__name__}); see torch.as_tensor")
    check_signal(x)
    return prepare(None, x, graph, edge_weight, (x.size(-2), x.size(-2)))


def _traced(cache: GraphCache | None, graph: Any, weight: OptTensor, size: Size) -> TracedOperator:
    if not kernels_are_usable():
        raise RuntimeError(
            "This has no route through torch's own operators, which torch.jit.trace, ONNX and "
            "torch.func inside torch.compile need"
        )
    if isinstance(graph, GraphOperator):
        formats.check_size(graph.size, size)
        return TracedOperator(graph.token, graph.edge_index, graph.own_weight(weight), size)
    formats.check_format(graph, weight)
    formats.check_matrix_size(graph, size)
    # The compiler cannot trace a sparse matrix.
    read = _read_untraced if formats.is_matrix(graph) else formats.read_edges
    edges, weight = read(graph, weight)
    formats.check_bounds(edges, size)
    return TracedOperator(edges if cache is None else cache.token, edges, weight, size)


@torch.compiler.disable
def _read_untraced(matrix: Any, weight: OptTensor) -> tuple[Tensor, OptTensor]:
    edges, values = formats.read_edges(matrix, weight)
    return edges, None if values is None else values.clone()  # Nor can it trace a view of one.
