from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_spectral._checks import check_count, check_signal
from pyg_spectral.coarsening import CoarsenedData
from pyg_spectral.coarsening.levels import Levels
from pyg_spectral.graph import Graph, GraphOperator
from pyg_spectral.graph.recipes import Size
from pyg_spectral.nn.base import KernelMessagePassing
from pyg_spectral.ops.lookup import prepare, recorded_size
from pyg_spectral.ops.product import spmm
from pyg_spectral.ops.traced import Operator


class HierarchyLayer(KernelMessagePassing):
    """Passes messages between the nodes of one level and their ancestors."""

    def __init__(self, size: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size if size is None else check_count(size, "size", least=1)
        if self.flow != "source_to_target":
            raise ValueError(f"{type(self).__name__} has one direction, so 'flow' cannot be set")
        self.explain = False  # An explainer's mask is for the graph's edges, not for these.

    def _check_nodes(self, x: Tensor, hierarchy: Levels, level: int) -> None:
        check_signal(x)
        if x.size(self.node_dim) != hierarchy.sizes[level]:
            raise ValueError(
                f"'x' has {x.size(self.node_dim)} nodes, but level {level} has "
                f"{hierarchy.sizes[level]} (the levels have {hierarchy.sizes})"
            )

    def _resample(self, x: Tensor, matrix: Graph) -> Tensor:
        """Return `matrix @ x`."""
        check_signal(x)
        columns, nodes = recorded_size(matrix)[0], x.size(self.node_dim)
        if columns != nodes:
            raise ValueError(
                f"'x' has {nodes} nodes, but the matrix has {columns} columns; it must be "
                "[nodes after, nodes before]"
            )
        if self.node_dim == -2:
            return spmm(matrix, x)
        return spmm(matrix, x.movedim(self.node_dim, -2)).movedim(-2, self.node_dim).contiguous()

    def _membership(self, hierarchy: Levels, fine: int, coarse: int) -> tuple[Tensor, Size]:
        """Return the edges from the nodes of one level to their ancestors, and both counts."""
        edges = torch.stack([hierarchy.cluster(fine, 0), hierarchy.cluster(fine, coarse - fine)])
        return edges, (hierarchy.sizes[fine], hierarchy.sizes[coarse])

    def _prepared_membership(
        self, x: Tensor, hierarchy: Levels, fine: int, coarse: int
    ) -> Operator:
        def build() -> Operator:
            edges, size = self._membership(hierarchy, fine, coarse)
            return prepare(self._graphs, x, edges, None, size)

        names = tuple(f"cluster_{level}" for level in range(fine, coarse))
        return hierarchy.prepared(names, x, build) if names else build()


def is_sampling_matrix(source: object) -> bool:
    if isinstance(source, Tensor):
        return source.layout != torch.strided
    return isinstance(source, (GraphOperator, SparseTensor))


def as_hierarchy(source: object) -> Any:
    if isinstance(source, CoarsenedData):
        return source.traced_levels() if torch.compiler.is_compiling() else source.hierarchy
    if not isinstance(source, Levels):
        raise TypeError(
            "Expected a Hierarchy from `coarsen`, or data from the `Coarsen` transform; a bare "
            f"signal also takes a matrix, after to_sparse() (got {type(source).__name__})"
        )
    return source
