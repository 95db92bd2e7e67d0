import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter, to_undirected

from pyg_spectral.nn import ChebConv, ChebNet, FourierConv, LanczosConv, SplineFilterConv
from pyg_spectral.transforms import Coarsen, GaussianKNN
from pyg_spectral.utils import coarsen, fourier_basis, grid_graph, lanczos_basis
from tests.reference import dense, dense_cheb, messy_graph, with_gradients

HIERARCHY = coarsen(*grid_graph(7), levels=3)
SMALL = {"channels": [4, 6], "K": [5, 3], "pool_sizes": [4, 2], "dense_sizes": [8]}
FILTERS = ["chebyshev", "fourier", "spline", "lanczos"]
GRAPH = to_undirected(*messy_graph())


@pytest.mark.parametrize("pooling", ["max", "mean"])
@pytest.mark.parametrize("bias", ["filter", "node"])
def test_formula(backend, pooling, bias):
    model = ChebNet(HIERARCHY, 2, 3, bias=bias, pooling=pooling, **SMALL).double().eval()
    for parameter in model.biases:
        torch.nn.init.normal_(parameter, std=0.1)
    x = expected = torch.randn(5, 49, 2).double().requires_grad_()
    for conv, offset, level, steps in zip(model.convs, model.biases, (0, 2), (2, 1), strict=True):
        adjacency = dense(*HIERARCHY.graph(level), HIERARCHY.sizes[level])
        expected = (dense_cheb(conv, expected, adjacency) + offset).relu()
        expected = scatter(expected, HIERARCHY.cluster(level, steps), 1, reduce=pooling)
    expected = model.dense[1](model.dense[0](expected.flatten(1)).relu())
    assert_close(*(with_gradients(out, x, *model.parameters()) for out in (model(x), expected)))
    assert_close(model(x[0]), expected[0])
    assert HIERARCHY.graph(0)[1].dtype == torch.float32


def test_the_papers_sizes_and_start():
    model = ChebNet(coarsen(*grid_graph(28), levels=4))
    assert [(c.out_channels, len(c.lins)) for c in model.convs] == [(32, 25), (64, 25)]
    assert [lin.out_features for lin in model.dense] == [512, 10]
    weight = model.dense[0].weight
    assert (weight.abs().max().item(), weight.std().item()) == pytest.approx((0.2, 0.088), abs=1e-3)
    assert_close(model.biases[0].detach(), torch.full((32,), 0.1))
    x = torch.rand(100, 784, 1)
    out, grads = model.eval()(x), list(model.parameters())
    exact = copy.deepcopy(model).double()
    pairs = zip(
        with_gradients(out, *grads),
        with_gradients(exact(x.double()), *exact.parameters()),
        strict=True,
    )
    assert all((ours - other).norm() < 5e-3 * other.norm() for ours, other in pairs)


@pytest.mark.parametrize("kind", FILTERS)
def test_every_filter_learns(kind):
    model, x = ChebNet(HIERARCHY, 1, 2, kind, dropout=0, **SMALL), torch.randn(16, 49, 1)
    y, optimizer = torch.arange(16) % 2, torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(150):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    assert (model(x).argmax(1) == y).all()


@pytest.mark.parametrize("kind", FILTERS)
def test_a_checkpoint_brings_its_own_hierarchy(kind):
    other = next(
        h
        for s in range(1, 99)
        if (h := coarsen(*grid_graph(7), 3, seed=s)).sizes[3] != HIERARCHY.sizes[3]
    )
    saved, model = (
        ChebNet(h, filter=kind, bias="node", **SMALL).eval() for h in (HIERARCHY, other)
    )
    sizes, parameters, file, x = (
        other.sizes,
        list(model.parameters()),
        io.BytesIO(),
        torch.randn(3, 49, 1),
    )
    pending = model(x)
    torch.save(saved.state_dict(), file)
    file.seek(0)
    model.load_state_dict(torch.load(file, weights_only=True))
    assert_close(model(x), saved(x))
    model(x).sum().backward()
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert (other.sizes, pending.shape) == (sizes, (3, 10))


@pytest.mark.parametrize("kind", ["chebyshev", "lanczos"])
@pytest.mark.parametrize("readout", ["mean", "max", "sum"])
def test_a_batch_of_different_graphs(kind, readout):
    parts = [Coarsen(3)(GaussianKNN(3)(Data(x=torch.randn(n, 2).double()))) for n in (9, 1, 30)]
    model, batch = (
        ChebNet(None, 2, 3, kind, readout=readout, **SMALL).double().eval(),
        Batch.from_data_list(parts),
    )
    assert model(batch).shape == (3, 3)
    assert_close(model(batch), torch.cat([model(part) for part in parts]))
    assert_close(model(batch.x, batch.hierarchy), model(batch))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ChebNet(HIERARCHY), "needs 4 levels.* has 3"),
        (lambda: ChebNet(HIERARCHY, filter="wavelet"), "'filter'"),
        (lambda: ChebNet(HIERARCHY, K=[3]), "1 entries for 2 stages"),
        (lambda: ChebNet(None, filter="fourier"), "filter='fourier'"),
        (lambda: ChebNet(HIERARCHY, **SMALL)(torch.ones(2, 49, 1), HIERARCHY), "own hierarchy"),
        (lambda: ChebNet(HIERARCHY, **SMALL)(torch.ones(2, 49)), r"49, 1\]"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("count", [None, 5])
def test_fourier_conv_formula(count):
    conv, x = (
        FourierConv(3, 2, *GRAPH, 12, num_frequencies=count).double(),
        torch.randn(4, 12, 3).double(),
    )
    vectors = fourier_basis(*GRAPH, num_nodes=12, k=count)[1]
    expected = torch.einsum("nf,fio,mf,bmi->bno", vectors, conv.weight, vectors, x) + conv.bias
    assert_close(*(with_gradients(out, *conv.parameters()) for out in (conv(x), expected)))


def test_a_chebyshev_filter_is_its_response():
    cheb, fourier = ChebConv(3, 2, 6).double(), FourierConv(3, 2, *GRAPH, 12).double()
    fourier.weight.data, x = (
        cheb.response(fourier.eigenvalues).detach(),
        torch.randn(12, 3).double(),
    )
    assert_close(fourier(x), cheb(x, *GRAPH))


@pytest.mark.parametrize("K", [1, 2, 4, 9])
def test_splines_follow_de_boors_recursion(K):
    conv, degree = SplineFilterConv(3, 2, K, *GRAPH, 12).double(), min(3, K - 1)
    values = conv.eigenvalues
    t = ((values - values[0]) / (values[-1] - values[0])).clamp(max=1 - 1e-12)
    knots = [0] * degree + [i / (K - degree) for i in range(K - degree + 1)] + [1] * degree

    def spline(i, d):
        if d == 0:
            return ((knots[i] <= t) & (t < knots[i + 1])).double()
        rising = (t - knots[i]) / (knots[i + d] - knots[i] or 1) * spline(i, d - 1)
        return rising + (knots[i + d + 1] - t) / (knots[i + d + 1] - knots[i + 1] or 1) * spline(
            i + 1, d - 1
        )

    assert_close(
        conv.response(), sum(spline(i, degree)[:, None, None] * conv.weight[i] for i in range(K))
    )


def test_lanczos_conv_mixes_its_basis():
    conv, x = LanczosConv(-1, 2, 4).double(), torch.randn(5, 12, 3).double()
    out, parts = conv(x, *GRAPH), lanczos_basis(x, GRAPH[0], 4, GRAPH[1])
    assert_close(
        out, torch.einsum("kbni,oki->bno", parts, conv.lin.weight.view(2, 4, 3)) + conv.lin.bias
    )


def test_layers_that_a_checkpoint_lacks_start_afresh():
    model, other = ChebNet(HIERARCHY, **SMALL), ChebNet(coarsen(*grid_graph(9), 3), **SMALL)
    with torch.inference_mode():
        model.load_state_dict(
            {k: t for k, t in other.state_dict().items() if "dense" not in k}, strict=False
        )
    model(torch.randn(2, 81, 1)).sum().backward()
    assert model.dense[0].weight.std() > 0.05


def test_a_batch_of_samples_on_the_models_graph():
    model, x = ChebNet(HIERARCHY, **SMALL).eval(), torch.randn(3, 49, 1)
    batch = Batch.from_data_list([Data(signal, HIERARCHY.graph(0)[0]) for signal in x])
    assert_close(model(batch), model(x))
    with pytest.raises(ValueError, match="not on this model's graph"):
        model(Data(x[0], GRAPH[0]))
    assert model.half().hierarchy.graph(1)[1].dtype == torch.float32


@pytest.mark.parametrize("kind", FILTERS)
def test_function_transforms(kind):
    model, x = (
        ChebNet(HIERARCHY, filter=kind, **SMALL).eval(),
        torch.randn(2, 49, 1, requires_grad=True),
    )
    (expected,) = torch.autograd.grad(model(x).sum(), x)
    assert_close(torch.func.grad(lambda x: model(x).sum())(x), expected)


def test_a_weight_of_the_wrong_size_reaches_no_kernel():
    conv = SplineFilterConv(1, 16, 8, *grid_graph(4))
    conv.weight.data = conv.weight.data[:4]
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        conv(torch.ones(16, 1))
