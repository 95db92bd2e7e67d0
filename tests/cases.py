"""Every layer and model with inputs of any size, for the tests that compare ways to run them."""

import torch
from torch_geometric.utils import to_undirected

from pyg_spectral import GraphOperator, nn
from pyg_spectral.utils import coarsen, grid_graph
from tests.reference import messy_graph


def _conv(build, leading=(), learned=False, prepared=False, undirected=False):
    def inputs(size):
        edges, weight = messy_graph(size, 4 * size, size)
        edges, weight = to_undirected(edges, weight) if undirected else (edges, weight)
        x = torch.randn(*leading, size, 4, dtype=torch.float64, requires_grad=True)
        if prepared:
            return x, GraphOperator(edges, weight, size)
        return x, edges, weight.requires_grad_(learned)

    return build, inputs


def _bipartite(size):
    pair = (torch.randn(n, 4, dtype=torch.float64, requires_grad=True) for n in (size, size + 3))
    return tuple(pair), messy_graph(size, 4 * size)[0]


def _with_bounds(size):
    edges, weight = messy_graph(size, 4 * size)
    x = torch.randn(2 * size, 4, dtype=torch.float64, requires_grad=True)
    graph = torch.cat([edges, edges + size], 1), weight.repeat(2)
    return x, *graph, torch.arange(2).repeat_interleave(size), torch.tensor([20.0, 30.0])


def _scoring(pairs):
    return lambda size: (to_undirected(messy_graph(80, 5 * size)[0]), torch.randint(80, (2, pairs)))


def _images(size):
    return (torch.randn(size, 16, 1, dtype=torch.float64, requires_grad=True),)


def _chebnet(**options):
    sizes = {"channels": (3, 2), "K": 3, "pool_sizes": 2, "dense_sizes": 5}
    return lambda: nn.ChebNet(coarsen(*grid_graph(4), levels=2), **sizes, **options), _images


class DownAndUp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hierarchy = coarsen(*grid_graph(4), levels=2)
        self.pools = torch.nn.ModuleList(nn.CoarsenedPool(4, r) for r in ("max", "mean", "sum"))
        self.unpool = nn.CoarsenedUnpool(4)

    def forward(self, x):
        return self.unpool(sum(pool(x, self.hierarchy) for pool in self.pools), self.hierarchy, 2)


CASES = {
    "lightgcn-conv": _conv(nn.LightGCNConv),
    "bipartite": (nn.LightGCNConv, _bipartite),
    "ngcf-conv": _conv(lambda: nn.NGCFConv(4, 3), prepared=True),
    "cheb-widening": _conv(lambda: nn.ChebConv(4, 6, 4), leading=(3,)),
    "cheb-narrowing": _conv(lambda: nn.ChebConv(4, 2, 4, "rw"), prepared=True),
    "cheb-learned": _conv(lambda: nn.ChebConv(4, 6, 3, None), learned=True),
    "cheb-batch": (lambda: nn.ChebConv(4, 2, 3, None), _with_bounds),
    "poly": _conv(lambda: nn.PolyConv(4, "jacobi", channels=4, add_self_loops=True)),
    "lanczos": _conv(lambda: nn.LanczosConv(4, 2, 3), undirected=True),
    "pooling": (DownAndUp, _images),
    "lightgcn-few": (lambda: nn.LightGCN(80, 4, 3), _scoring(5)),
    "lightgcn-many": (lambda: nn.LightGCN(80, 4, 2), _scoring(200)),
    "lightgcn-alpha": (lambda: nn.LightGCN(80, 4, 2, learn_alpha=True), _scoring(5)),
    "ngcf": (lambda: nn.NGCF(80, 4, 2), _scoring(5)),
    "chebnet": _chebnet(),
    "chebnet-spline": _chebnet(filter="spline", readout="mean"),
}


def case(name):
    """Return a model in float64, and the function from a size to its arguments."""
    build, inputs = CASES[name]
    model = build().double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model, inputs


def leaves(model, args):
    tensors = [t for arg in args for t in (arg if isinstance(arg, tuple) else [arg])]
    return [t for t in (*tensors, *model.parameters()) if torch.is_tensor(t) and t.requires_grad]
