from typing import Any

from torch import Tensor

from pyg_spectral._modes import at_least_float32, for_product, working_dtype
from pyg_spectral.coarsening import CoarsenedData, Hierarchy
from pyg_spectral.graph import Graph, recipes
from pyg_spectral.nn.pool.base import HierarchyLayer, as_hierarchy, is_sampling_matrix
from pyg_spectral.ops.product import multiply


class CoarsenedUnpool(HierarchyLayer):
    """Copies the features of each cluster at `level` to its nodes on a finer level.

    In place of the hierarchy it takes a sparse up-sampling matrix, `[nodes after, nodes before]`,
    and returns `matrix @ x`.

    Args:
        size: The `size` of the `CoarsenedPool` that this layer undoes.
        **kwargs: Arguments of `MessagePassing`.

    Shapes:
        - x: `[..., sizes[level], F]`
        - output: `[..., sizes[finer level], F]`

    Example:
        >>> from pyg_spectral.utils import coarsen
        >>> hierarchy = coarsen(torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
        >>> CoarsenedUnpool()(torch.tensor([[5.0], [7.0]]), hierarchy, level=1).flatten()
        tensor([5., 5., 7.])
    """

    def __init__(self, size: int | None = 2, **kwargs: Any) -> None:
        super().__init__(size, **kwargs)

    def forward(
        self, x: Tensor, hierarchy: "Hierarchy | CoarsenedData | Graph", level: int | None = None
    ) -> Tensor:
        if is_sampling_matrix(hierarchy):
            return self._resample(x, hierarchy)
        if level is None:
            raise TypeError("With a hierarchy, 'level' must say which level 'x' lies on")
        hierarchy = as_hierarchy(hierarchy)
        level = hierarchy.checked_level(level)
        fine = hierarchy.level_after(level, self.size, upward=False)
        self._check_nodes(x, hierarchy, level)
        if not self._uses_kernels(x):
            edges, size = self._membership(hierarchy, fine, level)
            # propagate_type: (x: Tensor)
            return self.propagate(edges.flip(0), x=at_least_float32(x), size=size[::-1]).to(x.dtype)
        operator = self._prepared_membership(x, hierarchy, fine, level)
        matrix = operator.matrix(recipes.adjacency(axis=0), working_dtype(x))
        out = multiply(matrix, for_product(x))
        return self._contiguous_output(out.to(x.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size})"
