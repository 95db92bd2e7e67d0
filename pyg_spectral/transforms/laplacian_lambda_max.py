import torch
from torch_geometric.data import Batch, Data

from pyg_spectral.coarsening.data import weights_of
from pyg_spectral.graph.normalization import DEFAULT_NORMALIZATION, check_normalization
from pyg_spectral.spectral.bound import lambda_max
from pyg_spectral.transforms.base import Transform, graph_of, record_slices


class LaplacianLambdaMax(Transform):
    """Stores the graph's `lambda_max`, for `ChebConv`; for a batch, one value per graph.

    The weights are `edge_weight`, else an `edge_attr` of one number per edge.

    Args:
        normalization: That of the layer, whose default it shares.
        is_undirected: PyG's hint. Symmetry is checked in any case, so it changes nothing.

    Example:
        >>> data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=2)
        >>> LaplacianLambdaMax()(data).lambda_max
        2.0
    """

    def __init__(
        self, normalization: str | None = DEFAULT_NORMALIZATION, is_undirected: bool = False
    ) -> None:
        check_normalization(normalization)
        self.normalization, self.is_undirected = normalization, is_undirected

    def forward(self, data: Data) -> Data:
        graph, weight = graph_of(data, self), weights_of(data)
        values = lambda_max(graph, weight, self.normalization, data.num_nodes, data.batch)
        if isinstance(data, Batch):
            values = torch.cat([values, values.new_zeros(data.num_graphs - len(values))])
            record_slices(data, lambda_max=(torch.ones(len(values), dtype=torch.long), None))
        data.lambda_max = values if data.batch is not None else float(values)
        return data
