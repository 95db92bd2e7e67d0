import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric.explain.algorithm.utils import set_masks
from torch_geometric.nn import APPNP
from torch_geometric.utils import remove_self_loops, to_undirected

from pyg_spectral.graph import SparseMatrix
from pyg_spectral.nn import PolyConv
from pyg_spectral.spectral.bases import BASES
from tests.reference import FORMATS, as_format, dense, dense_laplacian, messy_graph, with_gradients


def papers_basis(basis, L, K, a, b):
    """Return the K basis matrices as each paper writes them."""
    eye = torch.eye(len(L)).double()
    T, A = [eye, L - eye], eye - L
    while len(T) < K:
        T.append(2 * (L - eye) @ T[-1] - T[-2])
    if basis == "chebyshev":
        return T[:K]
    if basis == "interpolation":
        angles = [(j + 0.5) * math.pi / K for j in range(K)]
        return [
            2 / K * (eye / 2 + sum(math.cos(k * t) * T[k] for k in range(1, K))) for t in angles
        ]
    if basis == "monomial":
        return [A.matrix_power(k) for k in range(K)]
    if basis == "bernstein":
        n = K - 1
        return [
            math.comb(n, k) / 2**n * (2 * eye - L).matrix_power(n - k) @ L.matrix_power(k)
            for k in range(K)
        ]
    P = [eye, (a - b) / 2 * eye + (a + b + 2) / 2 * A]
    for k in range(2, K):
        s = 2 * k + a + b
        first = s * (s - 1) / (2 * k * (k + a + b))
        second = (s - 1) * (a**2 - b**2) / (2 * k * (k + a + b) * (s - 2))
        third = (k + a - 1) * (k + b - 1) * s / (k * (k + a + b) * (s - 2))
        P.append((first * A + second * eye) @ P[-1] - third * P[-2])
    return P[:K]


def random_conv(*args, **options):
    conv = PolyConv(*args, **options).double()
    torch.nn.init.normal_(conv.weight)
    return conv


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("K", [1, 2, 3, 8])
@pytest.mark.parametrize("channels", [None, 3])
def test_each_papers_formula(backend, basis, K, channels):
    conv, graph = random_conv(K, basis, channels, a=0.5, b=1.5), messy_graph()
    matrices = papers_basis(basis, dense_laplacian(dense(*graph, 12), "sym").t(), K, 0.5, 1.5)
    x = torch.randn(2, 12, 3).double().requires_grad_()
    expected = sum(
        weight * (matrix @ x) for weight, matrix in zip(conv.weight, matrices, strict=True)
    )
    expected = with_gradients(expected, x, conv.weight)
    for conv.fuse in (True, False):
        assert_close(with_gradients(conv(x, *graph), x, conv.weight), expected)


@pytest.mark.parametrize("basis", BASES)
def test_starts_as_the_identity_and_takes_k_minus_one_products(basis, monkeypatch):
    calls, step = [], SparseMatrix.step
    monkeypatch.setattr(SparseMatrix, "step", lambda *args: calls.append(1) or step(*args))
    x = torch.randn(12, 3)
    assert_close(PolyConv(11, basis)(x, *messy_graph()), x)
    assert len(calls) == 10


@pytest.mark.parametrize("channels", [None, 2])
def test_response_is_the_gain_on_eigenvectors(channels):
    conv, graph = (
        random_conv(6, "jacobi", channels, nonnegative=True),
        to_undirected(*messy_graph()),
    )
    values, vectors = torch.linalg.eigh(dense_laplacian(dense(*graph, 12), "sym"))
    x = torch.randn(12, 2).double()
    assert_close(
        conv(x, *graph), vectors @ (conv.response(values).view(12, -1) * (vectors.t() @ x))
    )


@pytest.mark.parametrize("fuse", [True, False])
def test_gpr_gnn_with_pagerank_weights_is_appnp(fuse):
    graph, x = remove_self_loops(*to_undirected(*messy_graph())), torch.randn(12, 3).double()
    conv = PolyConv(6, "monomial", add_self_loops=True).double()
    conv.fuse, conv.weight.data = (
        fuse,
        torch.tensor([0.1 * 0.9**k for k in range(5)] + [0.9**5], dtype=torch.float64),
    )
    assert_close(conv(x, *graph), APPNP(5, 0.1)(x, *graph))


@pytest.mark.parametrize("channels", [None, 2])
@pytest.mark.parametrize("learns_edges", [False, True])
def test_second_derivatives(channels, learns_edges):
    conv, (edges, weight) = random_conv(5, "bernstein", channels), messy_graph(6, 30)
    inputs = (
        torch.randn(6, 2).double().requires_grad_(),
        conv.weight,
        weight.requires_grad_(learns_edges),
    )

    def function(x, coefficients, weight):
        return torch.func.functional_call(conv, {"weight": coefficients}, (x, edges, weight))

    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.with_torch_sparse
def test_formats_torchscript_autocast_and_masks():
    conv, (edges, weight), x = random_conv(4, "jacobi").float(), messy_graph(), torch.randn(12, 3)
    expected = conv(x, edges, weight)
    for name in FORMATS:
        assert_close(conv(x, *as_format(name, edges, weight, 12)), expected)
    assert_close(torch.jit.script(conv)(x, edges, weight), expected)
    with torch.autocast("cpu"):
        assert_close(conv(x, edges, weight), expected)
    set_masks(conv, torch.zeros(len(weight)), edges, apply_sigmoid=False)
    assert_close(conv(x, edges, weight), conv.response(torch.ones(1)) * x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PolyConv(3, "hermite"), "'basis'"),
        (lambda: PolyConv(0), "'K'"),
        (lambda: PolyConv(3, "jacobi", a=-1), "above -1"),
        (lambda: PolyConv(3, channels=2)(torch.ones(12, 4), *messy_graph()), "4 channels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_weights_that_start_at_zero_can_grow():
    conv = PolyConv(4, nonnegative=True)
    conv(torch.randn(12, 3), *messy_graph()).square().sum().backward()
    assert conv.weight.grad.all()


@pytest.mark.parametrize(
    ("basis", "most"), [("interpolation", 12), ("monomial", 20), ("bernstein", 20), ("jacobi", 20)]
)
def test_a_directed_graph_is_filtered_accurately_or_refused(basis, most):
    ring, x = torch.stack([torch.arange(99), torch.arange(99).roll(1)]), torch.randn(99, 1)
    assert_close(PolyConv(most, basis)(x, ring), x, atol=1e-3, rtol=0)
    with pytest.raises(ValueError, match=f"K above {most} needs an undirected graph"):
        PolyConv(most + 1, basis)(x, ring)
    both_ways = torch.cat([ring, ring.flip(0)], dim=1)
    assert_close(PolyConv(50, basis)(x, both_ways), x, atol=1e-4, rtol=0)
