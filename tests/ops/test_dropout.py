import pytest
import torch
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from pyg_spectral.utils import dropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("p", [0.001, 0.3, 0.9])
def test_share_scale_and_gradient(dtype, p):
    x = (torch.rand(1001, 999) + 1).to(dtype).t().requires_grad_()
    out = dropout(x, p)
    kept = out != 0
    assert 1 - kept.float().mean() == pytest.approx(p, abs=4 * (p * (1 - p) / x.numel()) ** 0.5)
    assert_close(
        out, (x.double() * kept / (1 - p)).to(dtype), atol=0, rtol=2 * torch.finfo(dtype).eps
    )
    out.backward(x.detach())
    assert torch.equal(x.grad, out)


def test_elements_and_calls_are_independent():
    masks = [dropout(torch.ones(1 << 20)) - 1 for _ in range(2)]
    spectra = [torch.fft.rfft(mask) for mask in masks]
    for other in spectra:  # the correlation at every lag; each has deviation 2^-10
        correlation = torch.fft.irfft(spectra[0] * other.conj()) / (1 << 20)
        assert correlation[1:].abs().max() < 6 / 1024
    counts = masks[0].view(-1, 64).sum(1)
    assert counts.var() == pytest.approx(64, rel=0.05)


def test_the_seed_decides_whatever_the_threads():
    x, before, outs = torch.ones(300_001), torch.get_num_threads(), []
    for threads in (1, before):
        torch.set_num_threads(threads)
        torch.manual_seed(3)
        outs.append(dropout(x))
    assert torch.equal(*outs)


def test_torchs_special_cases():
    x = torch.full((5000,), torch.nan)
    assert dropout(x).isnan().all()
    assert dropout(x.bfloat16()).isnan().all()
    assert dropout(x, training=False) is x
    assert not dropout(torch.ones(5000), 1.0).any()
    ones = torch.ones(5000)
    assert dropout(ones, inplace=True) is ones
    assert ones.unique().tolist() == [0, 2]
    with pytest.raises(ValueError, match="between 0 and 1"):
        dropout(x, 1.5)


def test_second_and_batched_derivatives():
    def seeded(x):
        torch.manual_seed(0)
        return dropout(x) ** 2

    x = torch.randn(5000, dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(seeded, x, fast_mode=True, check_batched_grad=True)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_tensors(layout):
    x = (torch.rand(300, 100) < 0.3).float()
    out = dropout(x.to_sparse(layout=layout), 0.75)
    assert out.layout == layout
    assert out.to_dense()[x == 0].count_nonzero() == 0
    assert out.to_dense().unique().tolist() == [0, 4]
    assert out.to_dense().sum() / x.sum() == pytest.approx(1, abs=0.08)
