"""What layers read of a hierarchy."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.graph import Operator
from pyg_spectral.graph.checks import check_count
from pyg_spectral.graph.modes import is_eager


class Levels:
    """What layers ask of a `Hierarchy`."""

    level_sizes: Tensor
    _buffers: dict[str, Any]
    _sizes: list[int]
    _prepared: dict[Hashable, Any]

    @property
    def sizes(self) -> list[int]:
        """The number of real nodes at each level, the finest first."""
        return list(self._sizes)

    @property
    def levels(self) -> int:
        """The number of coarsening steps."""
        return len(self._sizes) - 1

    def graph(self, level: int) -> tuple[Tensor, Tensor]:
        """Return a level's `(edge_index, edge_weight)`. Level 0 is the caller's graph."""
        level = self.checked_level(level)
        return self._buffers[f"edge_index_{level}"], self._buffers[f"edge_weight_{level}"]

    def cluster(self, level: int, steps: int = 1) -> Tensor:
        """Return, for each node of `level`, its parent, or its ancestor `steps` levels up."""
        level = self.checked_level(level, steps)
        if steps == 0:
            return torch.arange(self._sizes[level], device=self.level_sizes.device)
        cluster = self._buffers[f"cluster_{level}"]
        for above in range(level + 1, level + steps):
            cluster = self._buffers[f"cluster_{above}"].index_select(0, cluster)
        return cluster

    def batch(self, level: int) -> Tensor:
        """Return the graph of each node of `level`, for a batch of different graphs."""
        level = self.checked_level(level)
        return torch.repeat_interleave(self.level_sizes[:, level], output_size=self._sizes[level])

    def checked_level(self, level: int, steps: int = 0) -> int:
        """Return `level` as an int, if it and the level `steps` above it exist."""
        level, steps = check_count(level, "level", most=self.levels), check_count(steps, "steps")
        if level + steps > self.levels:
            raise ValueError(
                f"Going {steps} up from level {level} needs {level + steps} levels, but the "
                f"hierarchy has {self.levels}; coarsen with more levels"
            )
        return level

    def prepared(self, key: Hashable, x: Tensor, prepare: Callable[[], Operator]) -> Operator:
        """Prepare a graph of this hierarchy for `x`, anew only once torch has changed a tensor.

        A layer's cache would compare content, which takes as long as pooling and stalls a device.
        """
        if not is_eager() or any(tensor.is_inference() for tensor in self._buffers.values()):
            return prepare()
        versions = [(tensor.data_ptr(), tensor._version) for tensor in self._buffers.values()]
        if self._prepared.get(key, [None])[0] != (versions, x.device):
            held = [tensor.detach() for tensor in self._buffers.values()]  # No address is reused.
            self._prepared[key] = (versions, x.device), prepare(), held
        return self._prepared[key][1]


class TracedLevels(Levels):
    """A batch's levels for the compiler, which takes a module's sizes for constants."""

    def __init__(
        self, graphs: list[tuple[Tensor, Tensor | None]], clusters: list[Tensor], sizes: Tensor
    ) -> None:
        self.level_sizes, self._buffers, self._prepared = sizes, {}, {}
        for level, graph in enumerate(graphs):
            self._buffers[f"edge_index_{level}"], self._buffers[f"edge_weight_{level}"] = graph
        for level, cluster in enumerate(clusters):
            self._buffers[f"cluster_{level}"] = cluster
        coarsest = int(sizes[:, -1].sum())
        torch._check(coarsest >= 1)
        self._sizes = [*(cluster.size(0) for cluster in clusters), coarsest]
