import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_spectral import kernels
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.kernels.cpu import dense as dense_kernel
from pyg_spectral.spectral.dense import matmul
from tests.reference import dense, messy_graph


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fused_step_at_every_width(backend, dtype):
    edges, weight = messy_graph(dtype=dtype)
    matrix, expected = SparseMatrix(Pattern(edges, (12, 12)), weight), dense(edges, weight, 12).t()
    for width in [*range(1, 70), 127, 128, 200]:
        x, y, z = torch.randn(2, 12, 3, width, dtype=dtype).unbind(2)  # strided views
        want = 2 * expected @ x.double() - y + 0.5 * z
        matrix.step(x, 2, [(-1, y), (0.5, z)], out=y)
        assert_close(y, want.to(dtype), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("blocks", [1, 3])
def test_threads_share_uneven_rows(blocks):
    edges = torch.randint(2000, (2, 30_000))
    edges[1, :20_000] = 7
    weight, x = torch.rand(30_000).double(), torch.randn(blocks, 2000, 33).double()
    out = SparseMatrix(Pattern(edges, (2000, 2000)), weight) @ x
    assert_close(out, dense(edges, weight, 2000).t() @ x)


@given(st.integers(1, 30), st.integers(0, 200))
def test_both_back_ends_sort_alike(num_rows, num_entries):
    rows, columns = torch.randint(num_rows, (2, num_entries), dtype=torch.int32)
    tuned = kernels.cpu.compress(rows, columns, num_rows)
    assert_close(tuned, kernels.portable.compress(rows, columns, num_rows))


@pytest.mark.parametrize("place", [0, 4095, 4096, 250_000, -1])
def test_equal_sees_one_change(place):
    left = torch.arange(500_001)
    assert kernels.cpu.equal(left.int(), left)
    right = left.clone()
    right[place] += 1 << 32
    assert not kernels.cpu.equal(left.int(), right)


@pytest.mark.parametrize(
    "shape", [(1, 6, 1, 16), (3, 7, 130, 48), (1, 401, 300, 176), (2, 5, 3, 7), (1, 70, 65, 100)]
)
def test_dense_product(shape, monkeypatch):
    monkeypatch.setattr(dense_kernel, "_beats_blas", lambda: True)
    blocks, rows, depth, width = shape
    left = torch.randn(blocks, depth, rows).mT.requires_grad_()
    right = torch.randn(blocks, depth, width, requires_grad=True)
    for other in (right, right[0], right.mT.contiguous().mT):
        results = []
        for multiply in (matmul, lambda a, b: (a.double() @ b.double()).float()):
            out = multiply(left, other)
            first = torch.autograd.grad(out.square().mean(), (left, right), create_graph=True)
            second = torch.autograd.grad(sum(g.square().sum() for g in first), (left, right))
            results.append((out, *first, *second))
        assert_close(*results, atol=1e-4, rtol=1e-4)
