"""Graphs to test on, and the formulas in dense float64."""

import gzip
import struct

import torch
from torch_geometric import EdgeIndex, typing

from pyg_spectral import GraphOperator
from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import Interactions

P3 = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
X3 = torch.tensor([[1.0], [2.0], [4.0]])
NO_EDGES = torch.empty(2, 0, dtype=torch.long)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NORMALIZATIONS = ["sym", "rw", None]
FORMATS = ["edge_index", "int32", "EdgeIndex", "coo", "csr", "csc", "operator"]
FORMATS += ["SparseTensor"] if typing.WITH_TORCH_SPARSE else []


def messy_graph(num_nodes=12, num_edges=50, seed=0, dtype=torch.float64):
    """Directed and weighted, with loops, duplicates and an isolated last node."""
    generator = torch.Generator().manual_seed(seed)
    edges = torch.randint(max(num_nodes - 1, 1), (2, num_edges), generator=generator)
    edges = torch.cat([edges, edges[:, :3], edges[:1, :2].expand(2, -1)], dim=1)
    return edges, 0.1 + torch.rand(edges.size(1), dtype=dtype, generator=generator)


def as_format(name, edges, weight, size):
    """Return the `(edge_index, edge_weight)` arguments for a graph in a format."""
    size = (size, size) if isinstance(size, int) else size
    if name in ("edge_index", "int32"):
        return edges.int() if name == "int32" else edges, weight
    if name == "EdgeIndex":
        return EdgeIndex(edges, sparse_size=size), weight
    if name == "operator":
        return GraphOperator(edges, weight, size), None
    if name == "SparseTensor":
        return typing.SparseTensor.from_edge_index(edges.flip(0), weight, size[::-1]), None
    weight = torch.ones(edges.size(1)) if weight is None else weight
    matrix = torch.sparse_coo_tensor(edges.flip(0), weight, size[::-1])
    if name == "coo":
        return matrix, None
    matrix = matrix.coalesce()
    return matrix.to_sparse_csr() if name == "csr" else matrix.to_sparse_csc(), None


def dense(edges, weight, size):
    """Return A with `A[i, j]` the total weight of i -> j."""
    size = (size, size) if isinstance(size, int) else size
    weight = torch.ones(edges.size(1)) if weight is None else weight
    return torch.zeros(size, dtype=torch.float64).index_put(tuple(edges), weight.double(), True)


def power(degree, exponent):
    return torch.where(degree > 0, degree.clamp(min=1e-300) ** exponent, 0)


def dense_laplacian(adjacency, normalization):
    adjacency = adjacency - adjacency.diag().diag()
    degree, identity = adjacency.sum(1), torch.eye(len(adjacency))
    if normalization is None:
        return degree.diag() - adjacency
    if normalization == "rw":
        return identity - power(degree, -1)[:, None] * adjacency
    return identity - power(degree, -0.5)[:, None] * adjacency * power(degree, -0.5)


def dense_cheb(conv, x, adjacency, lambda_max=None):
    laplacian = dense_laplacian(adjacency, conv.normalization)
    bound = (float(2 * laplacian.max()) or 2) if lambda_max is None else lambda_max
    identity = torch.eye(len(adjacency), dtype=torch.float64)
    terms = [identity, (2 * laplacian / bound - identity).t()]
    while len(terms) < len(conv.lins):
        terms.append(2 * terms[1] @ terms[-1] - terms[-2])
    pairs = zip(terms, conv.lins, strict=False)
    out = sum(term @ x.double() @ lin.weight.double().t() for term, lin in pairs)
    return out if conv.bias is None else out + conv.bias.double()


def dense_lightgcn(x, adjacency, bipartite=False):
    incoming = power(adjacency.sum(0), -0.5)
    outgoing = power(adjacency.sum(1), -0.5) if bipartite else incoming
    return (outgoing[:, None] * adjacency * incoming).t() @ x.double()


def with_gradients(out, *inputs):
    """Return an output, and its gradients along a fixed direction."""
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return out, *torch.autograd.grad(out, inputs, direction, materialize_grads=True)


def assert_values(tensor, expected, atol=1e-3):
    expected = torch.tensor(expected, dtype=tensor.dtype)
    torch.testing.assert_close(tensor.detach().flatten(), expected, atol=atol, rtol=0)


# Users 0 and 1, items 2, 3 and 4.
UI_PAIRS = torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]])
UI = torch.tensor([[0, 0, 1, 1, 2, 3, 3, 4], [2, 3, 3, 4, 0, 0, 1, 1]])


def ui_model(**options):
    model = LightGCN(5, 1, 1, **options)
    model.embedding.weight.data = torch.tensor([[1.0], [1], [5], [3], [1]])
    return model


def clustered(num_users=120, num_items=80, each=10, seed=0):
    """Interactions in which each of four groups of users keeps to its own quarter of the items."""
    generator = torch.Generator().manual_seed(seed)
    users = torch.arange(num_users).repeat_interleave(each)
    items = 4 * torch.randint(num_items // 4, users.shape, generator=generator) + users % 4
    return Interactions(torch.stack([users, items]), num_users, num_items)


def named(data):
    """Return the pairs as a set of raw ids."""
    return {(data.user_ids[u], data.item_ids[i]) for u, i in data.pairs.t().tolist()}


def write_idx_files(folder, count=24, pack=True):
    """Write random images and labels under MNIST's names, and return them."""
    folder.mkdir(exist_ok=True)
    images, labels = torch.randint(256, (count, 28, 28)), torch.arange(count) % 10
    for part in ("train", "t10k"):
        for name, tensor in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{1 + tensor.dim()}I", 0x800 + tensor.dim(), *tensor.shape)
            content = header + bytes(tensor.flatten().tolist())
            path = folder / f"{part}-{name}-ubyte{'.gz' if pack else ''}"
            path.write_bytes(gzip.compress(content) if pack else content)
    return images, labels
