from typing import Any

from torch_geometric.data import Batch, Data

from pyg_spectral._checks import check_count
from pyg_spectral._compat import record_slices
from pyg_spectral.builders.knn import knn_graph
from pyg_spectral.builders.neighbors import Metric
from pyg_spectral.transforms.base import Transform, check_data, replace_edges


class GaussianKNN(Transform):
    """Replaces the edges by the `knn_graph` of the points or features, within each graph.

    Args:
        k: Neighbours for each node.
        metric: Any metric of `scipy.spatial.distance.cdist`.
        attr: The attribute to measure; by default `pos`, or `x` where there is none.
        approximate: Whether to search large sets approximately; see `knn_graph`.
        **options: The metric's arguments.

    Example:
        >>> GaussianKNN(k=1)(Data(pos=torch.tensor([[0.0], [1.0], [3.0]])))
        Data(pos=[3, 1], edge_index=[2, 4], edge_weight=[4])
    """

    def __init__(
        self,
        k: int = 8,
        metric: Metric = "euclidean",
        attr: str | None = None,
        approximate: bool = False,
        **options: Any,
    ) -> None:
        self.k = check_count(k, "k", least=1)
        self.metric, self.attr, self.approximate, self.options = metric, attr, approximate, options

    def forward(self, data: Data) -> Data:
        check_data(data, self)
        attr = self.attr or ("pos" if "pos" in data else "x")
        if attr not in data:
            raise ValueError(f"GaussianKNN needs '{self.attr or 'pos or x'}' in the data")
        graph = knn_graph(
            data[attr], self.k, self.metric, data.batch, self.approximate, **self.options
        )
        replace_edges(data, graph, len(data[attr]))
        if isinstance(data, Batch):
            counts = data.batch[graph[0][0]].bincount(minlength=data.num_graphs)
            record_slices(data, edge_index=(counts, data.ptr[:-1]), edge_weight=(counts, None))
        return data
