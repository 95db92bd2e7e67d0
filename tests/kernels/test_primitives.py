import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_spectral import kernels
from pyg_spectral.kernels.cpu import dense as dense_kernel
from pyg_spectral.ops.dense import matmul


@given(st.integers(1, 30), st.integers(0, 200))
def test_both_back_ends_sort_alike(num_rows, num_entries):
    rows, columns = torch.randint(num_rows, (2, num_entries), dtype=torch.int32)
    for keys in (rows, rows.sort().values):
        *tuned, order = kernels.cpu.compress(keys, columns, num_rows)
        order = torch.arange(num_entries).int() if order is None else order
        assert_close((*tuned, order), kernels.portable.compress(keys, columns, num_rows))


@pytest.mark.parametrize("place", [0, 4095, 4096, 250_000, -1])
def test_equal_sees_one_change(place):
    left = torch.arange(500_001)
    assert kernels.cpu.equal(left.int(), left)
    right = left.clone()
    right[place] += 1 << 32
    assert not kernels.cpu.equal(left.int(), right)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 6, 1, 16),
        (3, 7, 130, 48),
        (1, 401, 300, 176),
        (2, 5, 3, 7),
        (1, 70, 65, 100),
        (1, 200, 130, 40),
        (1, 16, 700, 333),
    ],
)
def test_dense_product(shape, monkeypatch):
    monkeypatch.setattr(dense_kernel, "_beats_blas", lambda: True)
    monkeypatch.setattr("pyg_spectral.ops.dense.SMALL", 0)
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


def test_a_narrow_deep_dense_product(monkeypatch):
    monkeypatch.setattr("pyg_spectral.ops.dense.SMALL", 0)
    left, right = torch.randint(9, (1, 700, 9)).mT, torch.randint(9, (1, 700, 3))
    assert torch.equal(matmul(left.float(), right.float()), (left @ right).float())
