"""What layers read of a hierarchy."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from pyg_spectral import kernels
from pyg_spectral._checks import check_count
from pyg_spectral._compat import assert_async, assume, version_counter
from pyg_spectral._modes import is_eager
from pyg_spectral.graph.pattern import same_content


class Levels:
    """What layers ask of a `Hierarchy`."""

    level_sizes: Tensor
    _sizes: list[int]
    _children: list[int]  # each level's largest cluster, and at least 2
    _mixed_levels: tuple[int, ...] = ()  # where a batch's graphs differ in that
    _prepared: dict[Hashable, Any]

    @property
    def sizes(self) -> list[int]:
        """The number of real nodes at each level, the finest first."""
        return list(self._sizes)

    @property
    def levels(self) -> int:
        """The number of coarsening steps."""
        return len(self._sizes) - 1

    @property
    def _fan_in(self) -> list[int]:
        """Each level's largest cluster, rounded up to a power of two."""
        return [1 << (children - 1).bit_length() for children in self._children]

    def graph(self, level: int) -> tuple[Tensor, Tensor]:
        """Return a level's `(edge_index, edge_weight)`. Level 0 is the caller's graph."""
        level = self.checked_level(level)
        return self._read(f"edge_index_{level}"), self._read(f"edge_weight_{level}")

    def cluster(self, level: int, steps: int = 1) -> Tensor:
        """Return, for each node of `level`, its parent, or its ancestor `steps` levels up."""
        level = self.checked_level(level, steps)
        if steps == 0:
            return torch.arange(self._sizes[level], device=self.level_sizes.device)
        cluster = self._read(f"cluster_{level}")
        for above in range(level + 1, level + steps):
            cluster = getattr(self, f"cluster_{above}").index_select(0, cluster)
        return cluster

    def _read(self, name: str) -> Tensor:
        """On a device return a copy, since `prepared` could not see every edit of the original."""
        tensor = getattr(self, name)
        return tensor if tensor is None or kernels.is_on_host(tensor) else tensor.clone()

    def level_after(self, level: int, size: int | None, upward: bool = True) -> int:
        """Return the level that pooling by `size` leads to, or unpooling if not `upward`."""
        level = check_count(level, "level", most=self.levels)
        direction = 1 if upward else -1
        if size is None:
            if not 0 <= level + direction <= self.levels:
                raise ValueError(f"Level {level} is the {'coarsest' if upward else 'finest'} one")
            return level + direction
        for counts in (self._fan_in, self._children):
            ahead, sizes = counts[level:] if upward else counts[:level][::-1], [1]
            for count in ahead:
                sizes.append(sizes[-1] * count)
            if size in sizes:
                end = level + sizes.index(size) * direction
                if any(min(level, end) <= mixed < max(level, end) for mixed in self._mixed_levels):
                    raise ValueError(
                        f"This batch's graphs have clusters of different sizes, so size={size} "
                        "means other levels for each; pass size=None to go one level"
                    )
                return end
        if size < sizes[-1] or size % sizes[-1] or (size // sizes[-1]).bit_count() > 1:
            raise ValueError(
                f"From level {level}, this hierarchy's clusters have up to {sizes[1:]} nodes; "
                f"pass one of these as 'size' (got {size})"
            )
        needed = len(ahead) + (size // sizes[-1]).bit_length() - 1
        if not upward:
            raise ValueError(f"Unpooling by {size} starts at level {needed} or above (got {level})")
        raise ValueError(
            f"Pooling by {size} from level {level} needs {level + needed} levels, but the "
            f"hierarchy has {self.levels}; coarsen with levels={level + needed}"
        )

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

    def prepared(self, names: tuple[str, ...], x: Tensor, prepare: Callable[[], Any]) -> Any:
        """Return what `prepare` makes of some of the tensors, anew only if one of them changed."""
        tensors = [getattr(self, name) for name in names]
        if not is_eager() or any(t.is_inference() or t.requires_grad for t in tensors):
            return prepare()
        # Comparing values would synchronise a device, so there torch's version counters decide.
        on_host = kernels.is_on_host(x)
        stamp = (
            x.device,
            on_host or [(tensor.data_ptr(), version_counter(tensor)) for tensor in tensors],
        )
        known, kept, result = self._prepared.get(names, (None, [], None))
        if known != stamp or (on_host and not all(map(same_content, kept, tensors))):
            # Holding a device's tensors keeps their addresses from being reused.
            kept = [tensor.clone() if on_host else tensor.detach() for tensor in tensors]
            result = prepare()
            self._prepared[names] = stamp, kept, result
        return result


class TracedLevels(Levels):
    """A batch's levels for the compiler, which takes a module's sizes for constants."""

    def __init__(
        self, graphs: list[tuple[Tensor, Tensor | None]], clusters: list[Tensor], sizes: Tensor
    ) -> None:
        self.level_sizes, self._prepared = sizes, {}
        for level, (edge_index, edge_weight) in enumerate(graphs):
            setattr(self, f"edge_index_{level}", edge_index)
            setattr(self, f"edge_weight_{level}", edge_weight)
        for level, cluster in enumerate(clusters):
            setattr(self, f"cluster_{level}", cluster)
            counts = torch.zeros_like(cluster).scatter_add(0, cluster, torch.ones_like(cluster))
            assert_async(
                (counts <= 2).all(), "To compile with clusters of over two nodes, pass a Hierarchy"
            )
        self._children = [2] * len(clusters)
        coarsest = int(sizes[:, -1].sum())
        assume(coarsest >= 1)
        self._sizes = [*(cluster.size(0) for cluster in clusters), coarsest]
