"""Both ONNX exporters give the eager numbers in onnxruntime, on other graphs than they saw."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral import nn
from pyg_spectral.utils import coarsen, grid_graph
from tests.cases import DownAndUp
from tests.reference import P3, X3, assert_values, messy_graph

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = [
    pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"]),
    pytest.mark.filterwarnings("ignore"),  # The exporters' own.
]


def exported(model, args, path, dynamo, dynamic=True):
    names = [f"input_{i}" for i in range(len(args))]
    axes = [() if t.dim() == 0 else (1,) if t.dim() == 2 and len(t) == 2 else (0,) for t in args]
    options = {}
    if dynamic and dynamo:
        options["dynamic_shapes"] = [dict.fromkeys(a, torch.export.Dim.AUTO) for a in axes]
    elif dynamic:
        options["dynamic_axes"] = {name: list(a) for name, a in zip(names, axes, strict=True)}
    torch.onnx.export(model, args, path, input_names=names, dynamo=dynamo, verbose=False, **options)
    session = onnxruntime.InferenceSession(path)

    def run(*args):
        given = dict(zip(names, args, strict=True))
        feed = {node.name: given[node.name].numpy() for node in session.get_inputs()}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_path(dynamo, dynamic, tmp_path):
    run = exported(nn.LGConv(), (X3, P3), tmp_path / "m.onnx", dynamo, dynamic)
    assert_values(run(X3, P3), [1.4142, 3.5355, 1.4142])


def weighted(size):
    return torch.randn(size, 4), *messy_graph(size, 4 * size, size, torch.float32)


def batched(size):
    x, edges, weight = weighted(size)
    count = size // 4
    edges = torch.cat([edges + size * i for i in range(count)], dim=1)
    batch = torch.arange(count).repeat_interleave(size)
    return x.repeat(count, 1), edges, weight.repeat(count) * (1 + batch[edges[0]]), batch


def with_bounds(size):
    return *batched(size), 30 + 50 * torch.rand(size // 4)


def scored(size):
    return to_undirected(messy_graph(30, 4 * size, size)[0]), torch.randint(30, (2, size))


def images(size):
    return (torch.randn(size, 16, 1),)


MODELS = {
    "LGConv": (nn.LGConv, weighted),
    "ChebConv": (lambda: nn.ChebConv(4, 3, 4), weighted),
    "ChebConv-unweighted": (lambda: nn.ChebConv(4, 3, 3, None), lambda n: weighted(n)[:2]),
    "ChebConv-batch": (lambda: nn.ChebConv(4, 3, 3, None), batched),
    "ChebConv-bounds": (lambda: nn.ChebConv(4, 3, 3, "rw"), with_bounds),
    "PolyConv": (lambda: nn.PolyConv(3, "monomial", add_self_loops=True), weighted),
    "LightGCN": (lambda: nn.LightGCN(30, 4, 2), scored),
    "NGCF": (lambda: nn.NGCF(30, 4, 1), scored),
    "pooling": (DownAndUp, images),
    "ChebNet": (lambda: nn.ChebNet(coarsen(*grid_graph(4)), 1, 2, "spline", 3, 4, 2, 5), images),
}


@pytest.mark.parametrize("name", MODELS)
def test_changing_inputs(dynamo, name, tmp_path):
    build, inputs = MODELS[name]
    model = build().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    run = exported(model, inputs(12), tmp_path / "m.onnx", dynamo)
    for args in map(inputs, (12, 17)):
        assert_close(run(*args), model(*args), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(16, 3), (2, 16, 3)])
def test_max_pooling_with_static_axes(dynamo, shape, tmp_path):
    class Pooling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.hierarchy, self.pool = coarsen(*grid_graph(4), 2), nn.CoarsenedPool(4)

        def forward(self, x):
            return self.pool(x, self.hierarchy)

    model, x = Pooling().eval(), torch.randn(shape)
    assert_close(exported(model, (-x,), tmp_path / "m.onnx", dynamo, dynamic=False)(x), model(x))
