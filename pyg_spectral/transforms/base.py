"""What the transforms share."""

import functools
import hashlib
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from pyg_spectral._compat import record_slices
from pyg_spectral.coarsening import CoarsenedData
from pyg_spectral.graph import GraphOperator


class Transform(BaseTransform):
    """Shows every public attribute in its `repr`, by which PyG notices a new `pre_transform`."""

    def __repr__(self) -> str:
        shown = (f"{key}={_describe(value)}" for key, value in vars(self).items() if key[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


def _describe(value: Any) -> str:
    """Describe a value alike in every process, and without the `<...>` that PyG cuts out."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_describe(v)}" for k, v in sorted(value.items())) + "}"
    if isinstance(value, np.ndarray | Tensor):
        return f"array({_digest(np.asarray(value).tobytes())})"
    if isinstance(value, functools.partial):
        return f"partial({_describe(value.func)}, {value.args}, {_describe(value.keywords)})"
    if callable(value):
        name = getattr(value, "__qualname__", type(value).__qualname__)
        if name.endswith("<lambda>"):  # Lambdas differ by their code alone.
            code = value.__code__
            numbers = [constant for constant in code.co_consts if isinstance(constant, int | float)]
            name += f" {_digest(code.co_code + repr((code.co_names, numbers)).encode())}"
        return name.replace("<", "").replace(">", "")
    return repr(value)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def check_data(data: object, transform: BaseTransform) -> None:
    if not isinstance(data, Data):
        raise TypeError(f"{type(transform).__name__} takes Data (got {type(data).__name__})")


def graph_of(data: Data, transform: BaseTransform) -> Any:
    """Return the data's `edge_index` or `adj_t`."""
    check_data(data, transform)
    for key in ("edge_index", "adj_t"):
        if key in data:
            return data[key]
    raise ValueError(f"{type(transform).__name__} needs 'edge_index' or 'adj_t' in the data")


def operator_of(data: Data, transform: BaseTransform, edge_weight: Tensor | None) -> GraphOperator:
    return GraphOperator(graph_of(data, transform), edge_weight, data.num_nodes)


def record_node_attributes(data: Data, *names: str) -> None:
    """Tell a batch that new attributes have a row for each node, so that it splits right."""
    if isinstance(data, Batch) and "ptr" in data:
        record_slices(data, **dict.fromkeys(names, (data.ptr.diff(), None)))


def replace_edges(data: Data, graph: tuple[Tensor, Tensor], num_nodes: int) -> None:
    """Give the data a new graph, and remove what described the old one's edges."""
    if isinstance(data, CoarsenedData):
        raise ValueError("New edges would outdate the data's hierarchy; apply Coarsen last")
    if "num_nodes" in data or (data.x is None and data.pos is None):
        data.num_nodes = num_nodes
    stale = ["edge_attr", "edge_type", "adj_t", "lambda_max"]
    if "edge_index" in data and data.num_edges > 1:  # One value may as well be the graph's.
        stale += [key for key in data.edge_attrs() if "edge_label" not in key and key != "y"]
    if "edge_label_index" not in data:
        stale.append("edge_label")
    for key in stale:
        del data[key]
    data.edge_index, data.edge_weight = graph
