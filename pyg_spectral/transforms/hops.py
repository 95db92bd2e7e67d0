"""What the transforms that spread features share."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from pyg_spectral._checks import check_device, check_signal
from pyg_spectral._modes import needs_grad, working_dtype
from pyg_spectral.graph import GraphOperator
from pyg_spectral.graph.normalization import degree, inverse_root
from pyg_spectral.ops.product import multiply


def features_of(data: Data, transform: BaseTransform, graph: GraphOperator) -> Tensor:
    """Return the data's `x` as a checked `[N, F]` signal."""
    if not isinstance(x := data.x, Tensor):
        raise ValueError(f"{type(transform).__name__} needs a tensor 'x' in the data")
    x = (x.unsqueeze(1) if x.dim() == 1 else x).to_dense()
    check_signal(x)
    if x.dim() != 2 or len(x) != graph.num_nodes:
        raise ValueError(f"'x' must be [{graph.num_nodes}, F] (got {list(data.x.shape)})")
    check_device(x, graph.edge_list, "x")
    return x


def hop_of(graph: GraphOperator, x: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the product with `D^-1/2 A D^-1/2`, in the precision of `x`.

    Unlike a layer's recipe it takes weights that are normalised already, as PyG's transforms do.
    """
    (source, target), weight = graph.edge_list.unbind(), graph.weights(working_dtype(x))
    scale = inverse_root(degree(target, weight, graph.num_nodes))
    entries = scale.index_select(0, source) * weight * scale.index_select(0, target)
    matrix = graph.matrix_of(entries, axis=1)
    return partial(multiply, matrix) if needs_grad(x, weight) else matrix.step
