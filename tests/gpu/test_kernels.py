"""What every back end's primitives promise, on the GPU if there is one."""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from pyg_spectral import kernels, set_backend
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.pattern import Pattern
from pyg_spectral.nn import ChebConv
from tests.reference import DEVICE, dense, messy_graph


def matrix_of(edges, weight, size):
    return SparseMatrix(Pattern(edges.to(DEVICE), size), weight.to(DEVICE))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fused_step_at_every_width(backend, dtype):
    edges, weight = messy_graph(dtype=dtype)
    matrix, expected = matrix_of(edges, weight, (12, 12)), dense(edges, weight, 12).t().to(DEVICE)
    tolerance = 100 * torch.finfo(dtype).eps
    is_interpreted = backend == "triton" and DEVICE == "cpu"  # Its tiles are powers of two.
    for width in [*((1, 2, 7, 12, 33, 64) if is_interpreted else range(1, 70)), 127, 128, 200]:
        x, y, z = torch.randn(2, 12, 3, width, dtype=dtype, device=DEVICE).unbind(2)  # strided
        want = 0.7 * expected @ x.double() - y + 0.1 * z
        first = matrix.step(x[0], 0.7, [(-1, y[0]), (0.1, z[0])], torch.full_like(x[0], torch.nan))
        assert_close(first, want[0].to(dtype), atol=tolerance, rtol=tolerance)
        matrix.step(x, 0.7, [(-1, y), (0.1, z)], out=y)
        assert_close(y, want.to(dtype), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("blocks", [1, 3])
@pytest.mark.parametrize("width", [1, 33])
def test_rows_of_very_uneven_length(backend, blocks, width):
    lengths = torch.tensor([0, 128, 256, 0, 1, 127, 129, 255, 3, 5000, 0, 257, 2, 384, 0])
    edges = torch.stack(
        [torch.randint(50, (int(lengths.sum()),)), torch.repeat_interleave(lengths)]
    )
    weight, x = torch.rand(edges.size(1)).double(), torch.randn(blocks, 50, width).double()
    matrix = matrix_of(edges, weight, (50, 15))
    out = matrix.step(x.to(DEVICE))
    assert_close(out.cpu(), dense(edges, weight, (50, 15)).t() @ x)
    if backend == "triton" or DEVICE == "cpu":  # cuSPARSE adds atomically.
        assert torch.equal(out, matrix.step(x.to(DEVICE)))


@pytest.mark.parametrize("num_edges", [0, 500, 20_000])
def test_repeated_unsorted_entries_and_strided_outputs(backend, num_edges):
    """What cuSPARSE might refuse: the last graph has more entries than places."""
    edges, weight = torch.randint(30, (2, num_edges)), torch.rand(num_edges).double()
    matrix, expected = matrix_of(edges, weight, (30, 30)), dense(edges, weight, 30).t().to(DEVICE)
    x, y, out = torch.randn(30, 3, 6, device=DEVICE).double().unbind(1)
    assert_close(matrix.step(x, out=out.fill_(torch.nan)), expected @ x)
    want = 2 * expected @ x + y - out
    assert_close(matrix.step(x, 2, [(1, y), (-1, out)], out), want)


@pytest.mark.parametrize("backend", ["portable"], indirect=True)
def test_cusparse_gets_only_aligned_blocks(backend, monkeypatch):
    """The terms of one channel on an odd number of nodes start at any address."""
    addmm, blocks = torch.addmm, []

    def recording(start, matrix, x, *, out, **scales):
        blocks.extend([x, out])
        return addmm(start, matrix, x, out=out, **scales)

    monkeypatch.setattr(torch, "addmm", recording)
    edges, weight = torch.randint(31, (2, 200)), torch.rand(200).double()
    matrix, expected = matrix_of(edges, weight, (31, 31)), dense(edges, weight, 31).t().to(DEVICE)
    _, x, _, out = torch.randn(4, 31, 1, device=DEVICE).double()
    want = expected @ x - out
    assert_close(matrix.step(x, 1, [(-1, out)], out), want)
    assert [block.data_ptr() % 16 for block in blocks] == [0, 0]


@pytest.mark.parametrize("backend", ["portable"], indirect=True)
@pytest.mark.parametrize("is_contiguous", [False, True])
def test_cusparse_reads_no_unwritten_memory(backend, monkeypatch, is_contiguous):
    def literal(start, matrix, x, *, beta, alpha, out):
        return out.copy_(beta * start + alpha * (matrix @ x))

    monkeypatch.setattr(torch, "addmm", literal)
    edges, weight = messy_graph(dtype=torch.float64)
    x, out = torch.randn(12, 2, 3, device=DEVICE).double().unbind(1)
    out = (out.contiguous() if is_contiguous else out).fill_(torch.nan)
    expected = dense(edges, weight, 12).t().to(DEVICE) @ x
    assert_close(matrix_of(edges, weight, (12, 12)).step(x, out=out), expected)


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_mini_batches_compile_a_handful_of_variants(backend, monkeypatch):
    from pyg_spectral.kernels.gpu import products

    sums = products._sum_rows, products._sum_spans
    for kernel in sums:
        monkeypatch.setattr(kernel, "variants", {})
        if DEVICE == "cpu":  # The interpreter would take minutes, and compiles nothing.
            monkeypatch.setattr(kernel, "function", defaultdict(lambda: lambda *_, **__: None))
        else:
            kernel.function.device_caches.clear()
    convs = ChebConv(7, 32, 4).to(DEVICE), ChebConv(32, 32, 4).to(DEVICE)
    for size in torch.randint(1, 300, (300 if DEVICE == "cuda" else 30,)).tolist():
        edges = torch.randint(size, (2, size * (size % 23)), device=DEVICE)
        x = torch.randn(size, 7, device=DEVICE)
        convs[1](convs[0](x, edges), edges).sum().backward()
    assert [len(kernel.variants) for kernel in sums] == [2, 2]  # one for each width
    if DEVICE == "cuda":
        assert [len(kernel.function.device_caches[0][0]) for kernel in sums] == [2, 2]


def test_an_infinite_signal_reaches_its_neighbours_only(backend):
    x = torch.tensor([[[torch.inf], [1], [2]]], device=DEVICE)
    out = matrix_of(torch.tensor([[0, 1, 2], [1, 2, 2]]), torch.ones(3), (3, 3)).step(x)
    assert out.flatten().tolist() == [0, torch.inf, 3]


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (3, 130)])
def test_entry_products(backend, shape):
    rows, columns = torch.randint(9, (2, 300), dtype=torch.int32, device=DEVICE)
    left, right = torch.randn(shape[0], 9, 2, shape[1], device=DEVICE).double().unbind(2)
    out = kernels.backend(left).entry_products(rows, columns, left, right)
    assert_close(out, (left[:, rows] * right[:, columns]).sum((0, 2)))


@pytest.mark.parametrize("width", [1, 5, 300])
def test_max_and_its_route(backend, width):
    cluster = torch.tensor([1, 0, 2, 1, 1, 0, 1], device=DEVICE)
    rows = Pattern(torch.stack([torch.arange(7, device=DEVICE), cluster]), (7, 3)).rows(1)
    values = torch.tensor([-torch.inf, -2, -1, -1, torch.nan], device=DEVICE)
    x = values[torch.randint(5, (2, 7, width))]
    best, winner = kernels.backend(x).row_max(rows.offsets, rows.columns, x)
    for row in range(3):
        members = (cluster == row).nonzero().flatten()
        assert_close(best[:, row], x[:, members].amax(1), equal_nan=True)
        assert torch.equal(winner[:, row].long(), members[x[:, members].argmax(1)])
    grad = torch.randn_like(best)
    routed = kernels.backend(x).route_to_winners(cluster.int(), winner, grad)
    assert torch.equal(routed, torch.zeros_like(x).scatter(1, winner.long(), grad))


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_are_summed_in_float32(backend, dtype):
    edges = torch.tensor([[0], [0]]).repeat(1, 8192)  # In either type, 2,048 + 1 is 2,048.
    x = torch.ones(1, 1, 4, dtype=dtype, device=DEVICE)
    assert (matrix_of(edges, torch.ones(8192), (1, 1)).step(x) == 8192).all()


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_signals_beyond_2_to_the_31_numbers(backend):
    if DEVICE == "cuda" and torch.cuda.mem_get_info()[0] < 5e9:
        pytest.skip("needs 5 GB")
    memory = torch.empty(2**31 + 1, dtype=torch.float16, device=DEVICE)  # Pages stay untouched.
    x = memory.as_strided((1, 3, 1), (0, 2**30, 1)).copy_(torch.tensor([[1.0], [2], [4]]))
    out = matrix_of(torch.tensor([[2, 1], [0, 1]]), torch.ones(2), (3, 2)).step(x)
    assert out.flatten().tolist() == [4, 2]


@pytest.mark.parametrize("backend", ["triton"], indirect=True)
def test_kernels_compile_for_ampere_and_hopper(backend, tmp_path):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.gpu.ahead_of_time"]
    subprocess.run(command, env=env, cwd=Path(__file__).parents[2], check=True, timeout=600)


def test_an_unknown_back_end():
    with pytest.raises(ValueError, match="'auto', 'triton' or 'portable'"):
        set_backend("cuda")


@pytest.mark.parametrize("width", [1, 3, 16, 33, 100])
def test_bfloat16_is_summed_in_float32_and_rounded_once(backend, width):
    edges, weight = messy_graph(12, 900, dtype=torch.float32)
    matrix = matrix_of(edges, (4 * weight).round(), (12, 12))  # Whole numbers sum exactly.
    x, y = torch.randint(-99, 99, (2, 12, width), device=DEVICE).bfloat16()
    y[0, 0], y[1, 0] = torch.nan, torch.inf
    exact = matrix.step(x.float(), 2, [(-1, y.float())])
    # Triton's interpreter truncates, where a GPU rounds to the nearest.
    rounding = 2**-7 if backend == "triton" else 0
    out = matrix.step(x, 2, [(-1, y)])
    assert_close(out, exact.bfloat16(), atol=0, rtol=rounding, equal_nan=True)
