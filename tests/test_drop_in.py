"""What a PyG user types without thinking gives PyG's result, or an error."""

import importlib

import pytest
import torch
import torch_geometric as pyg
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from pyg_spectral import GraphOperator, nn, responses, transforms, utils
from tests.reference import FORMATS, P3, as_format, clustered, messy_graph, with_gradients

PAIRS = torch.tensor([[0, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize(
    ("module", "name", "args"),
    [
        *((path, "ChebConv", (2, 3, 4)) for path in ("nn", "nn.conv", "nn.conv.cheb_conv")),
        *((path, "LGConv", ()) for path in ("nn", "nn.conv", "nn.conv.lg_conv")),
        *((path, "LightGCN", (5, 4, 2)) for path in ("nn", "nn.models", "nn.models.lightgcn")),
        ("transforms", "LaplacianLambdaMax", ()),
        ("transforms.laplacian_lambda_max", "LaplacianLambdaMax", ("sym", True)),
        *(
            (path, name, args)
            for module, name, args in [
                ("sign", "SIGN", (3,)),
                ("feature_propagation", "FeaturePropagation", (PAIRS > 0, 5)),
                ("add_positional_encoding", "AddRandomWalkPE", (4, None)),
                ("add_positional_encoding", "AddLaplacianEigenvectorPE", (4, "pe", True)),
            ]
            for path in ("transforms", f"transforms.{module}")
        ),
    ],
)
def test_import_path_repr_and_type(module, name, args):
    ours, theirs = (
        getattr(importlib.import_module(f"{package}.{module}"), name)(*args)
        for package in ("pyg_spectral", "torch_geometric")
    )
    assert repr(ours) == repr(theirs)
    assert isinstance(ours, type(theirs))


def test_every_class_is_also_in_its_subpackage():
    assert set(nn.__all__) == {*nn.conv.__all__, *nn.models.__all__, *nn.pool.__all__}


GRID = utils.grid_graph(5, 10)
HIERARCHY = utils.coarsen(*GRID)
ON_SIGNALS = {
    "ChebConv-widening": lambda x: nn.ChebConv(4, 8, 3)(x, *GRID),
    "ChebConv-narrowing": lambda x: nn.ChebConv(4, 2, 3, bias=False)(x, *GRID),
    "ChebConv-eigenbasis": lambda x: nn.ChebConv(4, 4, 60)(x, *GRID),
    "ChebConv-unfused": lambda x: nn.ChebConv(4, 2, 3, decomposed_layers=2)(x, *GRID),
    "LGConv": lambda x: nn.LGConv()(x, *GRID),
    "NGCFConv": lambda x: nn.NGCFConv(4, 4)(x, *GRID),
    "PolyConv": lambda x: nn.PolyConv(3)(x, *GRID),
    "FourierConv": lambda x: nn.FourierConv(4, 2, *GRID)(x),
    "LanczosConv": lambda x: nn.LanczosConv(4, 2, 3)(x, *GRID),
    "CoarsenedPool": lambda x: nn.CoarsenedPool()(x, HIERARCHY),
    "CoarsenedUnpool": lambda x: nn.CoarsenedUnpool()(x[:, : HIERARCHY.sizes[1]], HIERARCHY, 1),
    "chebyshev_basis": lambda x: utils.chebyshev_basis(x, GRID[0], 3),
    "lanczos_basis": lambda x: utils.lanczos_basis(x, GRID[0], 3),
    "spectral_filter": lambda x: utils.spectral_filter(x, GRID[0], responses.heat()),
    "wavelets": lambda x: utils.spectral_filter(x, GRID[0], responses.meyer(), 9),
    "inverse": lambda x: utils.inverse_spectral_filter(x, GRID[0], responses.heat()),
}


@pytest.mark.parametrize("call", ON_SIGNALS.values(), ids=ON_SIGNALS)
def test_outputs_are_contiguous_whatever_the_inputs_layout(call):
    x = torch.randn(16, 50, 4)
    for order in ((0, 1), (0, 2), (1, 2), (0, 0)):
        assert call(x.transpose(*order).contiguous().transpose(*order)).is_contiguous()


def test_lambda_max_has_pygs_default():
    data = Data(edge_index=utils.grid_graph(10)[0], num_nodes=100)
    bound = transforms.LaplacianLambdaMax()(data).lambda_max
    assert bound == pytest.approx(13.61, abs=0.005)
    assert bound == pytest.approx(pyg.transforms.LaplacianLambdaMax()(data).lambda_max, rel=1e-5)


@pytest.mark.parametrize("normalization", [None, "sym", "rw"])
@pytest.mark.parametrize("size", [5, 300])
def test_lambda_max_of_a_directed_graph_is_pygs(size, normalization):
    ring = torch.stack([torch.arange(5), torch.arange(5).roll(1)])  # Its eigenvalue is complex.
    data = Data(edge_index=ring, num_nodes=size)
    ours, theirs = (
        package.LaplacianLambdaMax(normalization)(data).lambda_max
        for package in (transforms, pyg.transforms)
    )
    assert ours == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("pairs", [PAIRS, clustered().pairs], ids=["three", "many"])
@pytest.mark.with_torch_sparse
def test_normalised_weights_are_not_normalised_again(pairs, self_loops):
    data = transforms.BipartiteAdjacency(self_loops=self_loops)(Data(edge_index=pairs))
    edges, weight, size = data.edge_index, data.edge_weight, data.num_nodes
    x, order, batch = (
        torch.randn(size, 2),
        torch.randperm(len(weight)),
        Batch.from_data_list([data] * 2),
    )
    calls = [
        *(lambda f=f: nn.LGConv()(x, *as_format(f, edges, weight, size)) for f in FORMATS),
        lambda: nn.LightGCNConv(decomposed_layers=2)(x, edges, weight),
        lambda: nn.LightGCNConv()(x.bfloat16(), edges[:, order], weight[order].bfloat16()),
        lambda: nn.LightGCNConv()(x, edges, weight.clone().requires_grad_()),
        lambda: nn.LightGCNConv()(x.repeat(2, 1), batch.edge_index, batch.edge_weight),
        lambda: nn.LightGCNConv()((x, x), edges, weight),
        lambda: nn.NGCFConv(2, 2)(x, edges, weight),
        lambda: nn.LightGCN(size, 2, 2)(edges, None, weight),
        lambda: nn.LightGCN(size, 2, 2).recommend(GraphOperator(edges, weight, size)),
        lambda: nn.NGCF(size, 2, 2).get_embedding(edges, weight),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r"Omit 'edge_weight', or .* normalize=False"):
            call()
    expected = pyg.nn.LGConv(normalize=False)(x, edges, weight)
    assert_close(nn.LightGCNConv(normalize=False)(x, edges, weight), expected)
    assert_close(nn.LightGCNConv()(x, edges), pyg.nn.LGConv()(x, edges))


@pytest.mark.parametrize("p", [0.02, 0.5])
def test_normalised_weights_are_known_after_edge_dropout(p):
    edges, weight = utils.bipartite_adjacency(clustered().pairs)
    edges, kept = pyg.utils.dropout_edge(edges, p)
    with pytest.raises(ValueError, match="normalised twice"):
        nn.LGConv()(torch.randn(200, 2), edges, weight[kept])


def test_other_weights_are_normalised_as_in_pyg():
    edges, weight = utils.bipartite_adjacency(clustered().pairs)
    complete = utils.bipartite_adjacency(torch.cartesian_prod(*[torch.arange(3)] * 2).t())
    no_two_sides = gcn_norm(GRID[0], add_self_loops=False)
    x = torch.randn(200, 2)
    others = torch.rand_like(weight), weight / 2, torch.full_like(weight, 0.01)
    for graph in [*((edges, other) for other in others), complete, no_two_sides]:
        assert_close(nn.LGConv()(x, *graph), pyg.nn.LGConv()(x, *graph))


def test_integers_are_summed_as_in_pyg():
    x = torch.arange(12).view(12, 1) + 2**40
    outs = (package.LGConv(normalize=False)(x, messy_graph()[0]) for package in (nn, pyg.nn))
    assert_close(*outs, rtol=0, atol=0)


@pytest.mark.parametrize("normalization", [None, "sym"])
@pytest.mark.parametrize("size", [3, 4, 7, 20])
def test_no_eigenvalue_is_rounded_below_zero(size, normalization):
    ring = pyg.utils.to_undirected(torch.stack([torch.arange(size), torch.arange(size).roll(1)]))
    assert utils.fourier_basis(ring, normalization=normalization)[0][0] == 0
    assert utils.fourier_basis(P3, -torch.ones(4), None)[0][0] == pytest.approx(-3)


def test_an_edit_of_one_images_graph_reaches_no_later_image():
    transform = transforms.GridKNN()
    transform(torch.rand(5, 10)).edge_weight.mul_(2)
    assert_close(transform(torch.rand(5, 10)).edge_weight, GRID[1])


def test_a_seed_gives_chebconv_pygs_weights():
    states = []
    for package in (nn, pyg.nn):
        torch.manual_seed(0)
        states.append(package.ChebConv(3, 4, 3).state_dict())
    assert_close(*states)


def test_a_subclasss_own_norm_is_used():
    outs, x = [], torch.randn(12, 2)
    for package in (nn, pyg.nn):

        class Halved(package.ChebConv):
            def __norm__(self, *args, **kwargs):
                edges, norm = super().__norm__(*args, **kwargs)
                return edges, norm / 2

        torch.manual_seed(0)
        outs.append(Halved(2, 2, 3)(x, messy_graph()[0]))
    assert_close(*outs)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(("K", "fuse"), [(1, True), (3, True), (3, False)])
def test_chebconv_takes_sparse_features(K, fuse, layout):
    conv, graph = nn.ChebConv(5, 7, K).double(), messy_graph()
    conv.fuse, x = fuse, torch.randn(12, 5).double() * (torch.rand(12, 5) < 0.3)
    outs = (conv(features, *graph) for features in (x.to_sparse(layout=layout), x))
    assert_close(*(with_gradients(out, *conv.parameters()) for out in outs))
