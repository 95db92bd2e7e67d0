import warnings

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose, ToSparseTensor, ToUndirected

from pyg_spectral.nn import ChebConv
from pyg_spectral.transforms import (
    BipartiteAdjacency,
    Coarsen,
    GaussianKNN,
    GridKNN,
    LaplacianLambdaMax,
)
from pyg_spectral.utils import bipartite_adjacency, coarsen, grid_graph, knn_graph
from tests.reference import NO_EDGES, P3

PAIRS = torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]])


def clouds():
    return [Data(pos=torch.rand(n, 2), y=torch.tensor([n])) for n in (7, 1, 12)]


PIPELINES = {
    "grid": (GridKNN(), lambda: [Data(image=torch.rand(2, 4, n), y=n) for n in (3, 5)]),
    "cloud": (GaussianKNN(3), clouds),
    "pairs": (BipartiteAdjacency(), lambda: [Data(edge_index=PAIRS[:, :n]) for n in (4, 2)]),
}


class Stored(InMemoryDataset):
    def __init__(self, root, samples, pre_transform):
        self.samples = samples
        super().__init__(root, pre_transform=pre_transform)
        self.load(self.processed_paths[0])

    @property
    def processed_file_names(self):
        return "data.pt"

    def process(self):
        self.save([self.pre_transform(data) for data in self.samples], self.processed_paths[0])


@pytest.mark.parametrize("name", PIPELINES)
def test_pre_transform_is_stored_loaded_and_batched(name, tmp_path):
    first, make = PIPELINES[name]
    transform, samples = Compose([first, LaplacianLambdaMax(None), Coarsen(2)]), make()
    keys = [sorted(data.keys()) for data in samples]
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # PyG warns where it gives up weights-only loading.
        Stored(tmp_path, samples, transform)
        dataset = Stored(tmp_path, None, transform)
    assert [sorted(data.keys()) for data in samples] == keys
    parts = [transform(data) for data in samples]
    batch = next(iter(DataLoader(dataset, batch_size=3)))
    assert_close(batch.lambda_max, torch.tensor([part.lambda_max for part in parts]))
    starts = torch.tensor([[0] * 3] + [part.hierarchy.sizes for part in parts]).cumsum(0)
    for level in (0, 1):
        shifted = list(zip((part.hierarchy for part in parts), starts[:, level + 1], strict=False))
        assert_close(
            batch.hierarchy.cluster(level), torch.cat([h.cluster(level) + s for h, s in shifted])
        )
        edges = torch.cat([h.graph(level + 1)[0] + s for h, s in shifted], dim=1)
        assert_close(batch.hierarchy.graph(level + 1)[0], edges)
    assert_close(batch[1].hierarchy.state_dict(), parts[1].hierarchy.state_dict())
    x = torch.ones(batch.num_nodes, 1)
    out = ChebConv(1, 1, 3, None)(
        x, batch.edge_index, batch.edge_weight, batch.batch, batch.lambda_max
    )
    assert out.isfinite().all()
    with pytest.warns(UserWarning, match="pre_transform"):
        Stored(tmp_path, None, Compose([first, LaplacianLambdaMax(None), Coarsen(2, seed=1)]))


def test_transforms_of_a_batch_equal_those_of_its_graphs():
    transform, samples = Compose([GaussianKNN(3), LaplacianLambdaMax(), Coarsen(2)]), clouds()
    expected = Batch.from_data_list([transform(data) for data in samples])
    assert_close(transform(Batch.from_data_list(samples)).to_dict(), expected.to_dict())


def test_repr_names_every_argument():
    assert repr(Coarsen(2)) == "Coarsen(levels=2, seed=0)"
    assert "options={'p': 3}" in repr(GaussianKNN(2, "minkowski", p=3))
    assert repr(GaussianKNN(2, lambda a, b: 0)) != repr(GaussianKNN(2, lambda a, b: 1))
    assert not set("<>") & set(repr(GaussianKNN(2, lambda a, b: 0)))


def test_grid_knn():
    transform, image = GridKNN(k=4), torch.randint(256, (3, 4, 5), dtype=torch.uint8)
    first, second = transform(image), transform(Data(x=image[0], y=1))
    assert_close(first.x[7], image[:, 1, 2].float())
    assert_close((first.edge_index, first.edge_weight), grid_graph(4, 5, 4))
    assert first.edge_index is second.edge_index
    assert (second.x.shape, second.y) == ((20, 1), 1)
    assert_close(GridKNN(4, 5)(Data(x=first.x)).x, first.x)
    assert GridKNN(edges=False)(image).keys() == ["x"]
    with pytest.raises(ValueError, match="28, 28"):
        GridKNN(28)(image)


def test_gaussian_knn_replaces_the_edges():
    data = Data(
        x=torch.randn(5, 9),
        edge_index=P3,
        edge_attr=torch.ones(4, 2),
        length=torch.ones(4),
        y=torch.ones(5),
    )
    out = GaussianKNN(2, "cosine")(data)
    assert sorted(out.keys()) == ["edge_index", "edge_weight", "x", "y"]
    assert_close((out.edge_index, out.edge_weight), knn_graph(data.x, 2, "cosine"))
    assert data.edge_index is P3


def test_lambda_max_sees_the_weights():
    for key in ("edge_weight", "edge_attr"):
        data = Data(edge_index=P3, num_nodes=3, **{key: torch.full((4,), 10.0)})
        assert 30 <= LaplacianLambdaMax(None)(data).lambda_max < 30.0001
    assert LaplacianLambdaMax(None)(Data(edge_index=NO_EDGES, num_nodes=1)).lambda_max == 0


@pytest.mark.with_torch_sparse
def test_sparse_adjacency():
    data = ToSparseTensor()(
        Data(edge_index=P3, edge_weight=torch.tensor([1.0, 1, 3, 3]), num_nodes=3)
    )
    assert LaplacianLambdaMax("sym")(data).lambda_max == 2
    assert_close(
        Coarsen()(data).hierarchy.graph(1), coarsen(P3, torch.tensor([1.0, 1, 3, 3])).graph(1)
    )


def test_a_stale_hierarchy_is_refused():
    data = Coarsen()(Data(x=torch.ones(3, 1), edge_index=P3)).subgraph(torch.tensor([0, 1]))
    with pytest.raises(ValueError, match="after the transforms"):
        _ = data.hierarchy


def test_bipartite_hetero_data():
    data = HeteroData(user={"x": torch.randn(3, 2)}, item={"x": torch.randn(4, 2)})
    data["user", "rates", "item"].update({"edge_index": PAIRS, "edge_label_index": PAIRS[:, :1]})
    out = BipartiteAdjacency(self_loops=True)(ToUndirected()(data))
    assert_close((out.edge_index, out.edge_weight), bipartite_adjacency(PAIRS, 3, 4, True))
    assert_close(out.x, torch.cat([data["user"].x, data["item"].x]))
    assert (out.num_users, out.num_items, out.edge_label_index.tolist()) == (3, 4, [[0], [3]])
    data["user", "views", "item"].edge_index = PAIRS[:, :1]
    with pytest.raises(ValueError, match="edge_type"):
        BipartiteAdjacency()(data)
    assert BipartiteAdjacency(edge_type=("user", "views", "item"))(data).num_edges == 2


def test_pairs_that_are_already_offset_are_refused():
    with pytest.raises(ValueError, match="both sides from 0"):
        BipartiteAdjacency()(Data(edge_index=PAIRS + torch.tensor([[0], [2]]), num_nodes=5))


def test_every_kind_of_link_label_is_renumbered():
    data = HeteroData()
    data["u", "to", "i"].update({"edge_index": PAIRS, "pos_edge_label_index": PAIRS[:, 2:3]})
    assert BipartiteAdjacency()(data).pos_edge_label_index.tolist() == [[1], [3]]


def test_the_bound_fits_the_hierarchy():
    data = Coarsen()(Data(edge_index=P3, edge_attr=torch.full((4, 1), 0.1), x=torch.rand(3, 1)))
    assert_close(data.hierarchy.graph(0)[1], data.edge_attr.flatten())
    with pytest.raises(ValueError, match="Coarsen last"):
        GaussianKNN(1)(data)
