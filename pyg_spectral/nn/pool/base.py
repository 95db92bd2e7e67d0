from typing import Any

import torch
from torch import Tensor

from pyg_spectral.coarsening import CoarsenedData
from pyg_spectral.coarsening.levels import Levels
from pyg_spectral.graph import Operator
from pyg_spectral.graph.checks import check_count, check_signal
from pyg_spectral.nn.base import KernelMessagePassing


class HierarchyLayer(KernelMessagePassing):
    """Passes messages between the nodes of one level and their ancestors."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = check_count(size, "size", least=1)
        if self.size & (self.size - 1):
            raise ValueError(f"'size' must be a power of two (got {size})")
        if self.flow != "source_to_target":
            raise ValueError(f"{type(self).__name__} has one direction, so 'flow' cannot be set")
        self.explain = False  # An explainer's mask is for the graph's edges, not for these.

    @property
    def steps(self) -> int:
        """The number of levels crossed."""
        return self.size.bit_length() - 1

    def _check_nodes(self, x: Tensor, hierarchy: Levels, level: int) -> None:
        check_signal(x)
        if x.size(self.node_dim) != hierarchy.sizes[level]:
            raise ValueError(
                f"'x' has {x.size(self.node_dim)} nodes, but level {level} has "
                f"{hierarchy.sizes[level]} (the levels have {hierarchy.sizes})"
            )

    def _membership(self, hierarchy: Levels, level: int) -> tuple[Tensor, tuple[int, int]]:
        """Return the edges from the nodes of `level` to their ancestors, and both counts."""
        edges = torch.stack([hierarchy.cluster(level, 0), hierarchy.cluster(level, self.steps)])
        return edges, (hierarchy.sizes[level], hierarchy.sizes[level + self.steps])

    def _prepared_membership(self, x: Tensor, hierarchy: Levels, level: int) -> Operator:
        def prepare() -> Operator:
            edges, size = self._membership(hierarchy, level)
            return self._prepare(x, edges, None, size)

        return hierarchy.prepared((level, self.steps), x, prepare)


def as_hierarchy(source: object) -> Any:
    if isinstance(source, CoarsenedData):
        return source.traced_levels() if torch.compiler.is_compiling() else source.hierarchy
    if not isinstance(source, Levels):
        raise TypeError(
            "Expected a Hierarchy from `coarsen`, or data from the `Coarsen` transform "
            f"(got {type(source).__name__})"
        )
    return source
