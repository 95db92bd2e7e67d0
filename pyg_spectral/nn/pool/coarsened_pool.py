from typing import Any, Optional

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, SumAggregation
from torch_geometric.typing import OptTensor
from torch_geometric.utils import cumsum, scatter

from pyg_spectral._checks import INDEX_LIMIT, count_graphs
from pyg_spectral._compat import is_transformed
from pyg_spectral._modes import at_least_float32, for_product, working_dtype
from pyg_spectral.coarsening import CoarsenedData, Hierarchy
from pyg_spectral.coarsening.data import graph_attributes
from pyg_spectral.graph import Graph, recipes
from pyg_spectral.nn.pool.base import HierarchyLayer, as_hierarchy, is_sampling_matrix
from pyg_spectral.ops.pooling import cluster_max
from pyg_spectral.ops.product import multiply


class CoarsenedPool(HierarchyLayer):
    """The pooling of `ChebNet <https://arxiv.org/abs/1606.09375>`_, over real nodes only.

    It pools the features at `level` over clusters of up to `size` nodes. That moves `log2(size)`
    levels up a hierarchy from `coarsen`, and half as many if each node has four children. Given a
    `Data` object or a batch in place of `x`, it returns the coarse graph: `x` pooled, `pos`
    averaged, edge weights summed, graph-level attributes such as `y` kept, and the remaining levels
    attached.

    In place of the hierarchy it takes a sparse down-sampling matrix, as in
    `CoMA <https://arxiv.org/abs/1807.10267>`_, and returns `matrix @ x`. The matrix has the shape
    `[nodes after, nodes before]`, and may have any sparse format or be a `GraphOperator`.

    Args:
        size: The largest number of nodes in a cluster, or `None` to go up one level.
        reduce: `"max"`, `"mean"` or `"sum"`. The default is `"max"` with a hierarchy, and the
            weighted sum with a matrix.
        **kwargs: Arguments of `MessagePassing`.

    Shapes:
        - x: `[..., sizes[level], F]`
        - output: `[..., sizes[coarser level], F]`

    Example:
        >>> from pyg_spectral.utils import coarsen
        >>> hierarchy = coarsen(torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
        >>> CoarsenedPool()(torch.tensor([[-3.0], [-1.0], [-2.0]]), hierarchy).flatten()
        tensor([-1., -2.])
    """

    _kernel_aggregations = (MaxAggregation, MeanAggregation, SumAggregation)

    _has_chosen_reduction = False

    def __init__(self, size: int | None = 2, reduce: str | None = None, **kwargs: Any) -> None:
        if reduce not in (None, "max", "mean", "sum"):
            raise ValueError(f"'reduce' must be 'max', 'mean' or 'sum' (got {reduce!r})")
        super().__init__(size, **{"aggr": reduce or "max", **kwargs})
        self._has_chosen_reduction = reduce is not None or "aggr" in kwargs

    def forward(
        self,
        x: Tensor | Data,
        hierarchy: "Hierarchy | CoarsenedData | Graph | None" = None,
        level: int = 0,
    ) -> Tensor | CoarsenedData:
        if isinstance(x, Data):
            return self._pool_graph(x, as_hierarchy(x if hierarchy is None else hierarchy), level)
        if is_sampling_matrix(hierarchy):
            if self._has_chosen_reduction and not isinstance(self.aggr_module, SumAggregation):
                raise ValueError(f"A matrix pools by its weighted sum, not by {self.aggr!r}")
            return self._resample(x, hierarchy)
        hierarchy = as_hierarchy(hierarchy)
        level, coarse = hierarchy.checked_level(level), hierarchy.level_after(level, self.size)
        self._check_nodes(x, hierarchy, level)
        takes_max = isinstance(self.aggr_module, MaxAggregation)
        if x.is_complex() and takes_max:
            raise TypeError("Complex numbers have no maximum")
        if not self._uses_kernels(x) or (takes_max and is_transformed()):
            edges, size = self._membership(hierarchy, level, coarse)
            # propagate_type: (x: Tensor)
            return self.propagate(edges, x=at_least_float32(x), size=size).to(x.dtype)
        operator, dtype = self._prepared_membership(x, hierarchy, level, coarse), working_dtype(x)
        takes_mean = isinstance(self.aggr_module, MeanAggregation)
        matrix = operator.matrix(recipes.averaging() if takes_mean else recipes.adjacency(), dtype)
        if takes_max:
            out = cluster_max(matrix, at_least_float32(x))
        else:
            out = multiply(matrix, for_product(x))
        return self._contiguous_output(out.to(x.dtype))

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: Optional[int] = None,  # noqa: UP045
    ) -> Tensor:
        if not isinstance(self.aggr_module, MaxAggregation):
            return super().aggregate(inputs, index, ptr, dim_size)
        # As on the kernels, the gradient goes to the first node that has the maximum. PyG's own
        # `scatter` would share it out, and its maximum does not export to ONNX.
        dim, values = self.node_dim % inputs.dim(), inputs.detach()
        along = [-1 if d == dim else 1 for d in range(inputs.dim())]
        owner = index.view(along).expand_as(inputs)
        shape: Any = [dim_size if d == dim else size for d, size in enumerate(inputs.shape)]

        def reduce(source: Tensor, start: float, how: str) -> Tensor:
            out = source.new_full(shape, start).scatter_reduce(dim, owner, source, how)
            return out.view(shape)  # The older ONNX exporter loses the shape otherwise.

        best = reduce(values, -torch.inf, "amax")
        wins = (values == best.index_select(dim, index)) | values.isnan()
        places = torch.arange(index.size(0), device=index.device).view(along)
        return inputs.gather(
            dim, reduce(torch.where(wins, places, INDEX_LIMIT), INDEX_LIMIT, "amin")
        )

    def _pool_graph(self, data: Data, hierarchy: Hierarchy, level: int) -> CoarsenedData:
        coarse = hierarchy.level_after(level, self.size)
        cluster = hierarchy.cluster(level, coarse - level)
        if data.num_nodes != len(cluster):
            raise ValueError(f"The graph has {data.num_nodes} nodes, level {level} {len(cluster)}")
        attributes = graph_attributes(data)
        attributes["edge_index"], attributes["edge_weight"] = hierarchy.graph(coarse)
        if data.x is not None:
            attributes["x"] = self.forward(data.x, hierarchy, level)
        if data.pos is not None:
            pos = data.pos.to(torch.promote_types(data.pos.dtype, torch.float32))
            attributes["pos"] = scatter(pos, cluster, 0, hierarchy.sizes[coarse], "mean")
        if data.batch is not None:
            count_graphs(data.batch, len(cluster))
            batch = scatter(data.batch, cluster, 0, hierarchy.sizes[coarse], "max")
            num_graphs = len(data.ptr) - 1 if "ptr" in data else 0
            attributes["batch"] = batch
            attributes["ptr"] = cumsum(batch.bincount(minlength=num_graphs))
        return CoarsenedData.from_hierarchy(attributes, hierarchy, coarse)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(size={self.size}, reduce={self.aggr})"
