from torch_geometric import transforms
from torch_geometric.data import Data

from pyg_spectral._checks import check_count
from pyg_spectral._modes import at_least_float32
from pyg_spectral.ops.recurrence import MAX_TERMS
from pyg_spectral.transforms.base import operator_of, record_node_attributes
from pyg_spectral.transforms.hops import features_of, hop_of


class SIGN(transforms.SIGN):
    """Precomputes the hops of `SIGN <https://arxiv.org/abs/2004.11198>`_.

    It stores `(D^-1/2 A D^-1/2)^i x` as `data.x1` to `data.xK`.

    Args:
        K: The number of hops.

    Example:
        >>> data = Data(torch.tensor([[1.0], [2.0]]), torch.tensor([[0, 1], [1, 0]]))
        >>> SIGN(K=2)(data).x1.flatten()
        tensor([2., 1.])
    """

    def __init__(self, K: int) -> None:
        super().__init__(check_count(K, "K", most=MAX_TERMS))

    def forward(self, data: Data) -> Data:
        graph = operator_of(data, self, getattr(data, "edge_weight", None))
        x, names = features_of(data, self, graph), [f"x{i + 1}" for i in range(self.K)]
        hop, out, is_vector = hop_of(graph, x), at_least_float32(x), data.x.dim() == 1
        for name in names:
            out = hop(out)
            data[name] = (out.squeeze(1) if is_vector else out).to(x.dtype)
        record_node_attributes(data, *names)
        return data
