import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev, polynomial
from torch.autograd.functional import jacobian
from torch.testing import assert_close

import pyg_spectral
from pyg_spectral.graph import GraphOperator, recipes
from pyg_spectral.nn import ChebConv
from pyg_spectral.ops.recurrence import clenshaw, recur, step_by
from tests.cases import CASES, case, leaves
from tests.reference import P3


@given(st.integers(1, 9), st.booleans(), st.booleans())
def test_terms_and_sums_equal_numpys_polynomials(K, powers, fused):
    diagonal, x = 2 * torch.rand(5).double() - 1, torch.randn(5, 1).double()
    operator = GraphOperator(torch.arange(5).expand(2, -1), diagonal)
    kernel = operator.matrix(recipes.adjacency(), torch.float64).step
    steps = [kernel if fused else step_by(lambda y: diagonal[:, None] * y)] * (K - 1)
    table = (polynomial.polyvander if powers else chebyshev.chebvander)(diagonal.numpy(), K - 1)
    table, parts = torch.from_numpy(table), torch.randn(5, K).double()
    before = x.clone(), parts.clone()
    assert_close(torch.cat([term.clone() for term in recur(steps, x, powers)], 1), table * x)
    total = clenshaw(steps, [(3.0, part) for part in parts.split(1, 1)[::-1]], powers)
    assert_close(total[:, 0], 3 * (table * parts).sum(1))
    assert_close((x, parts), before)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", CASES)
def test_batched_gradients(name):
    model, inputs = case(name)
    args = inputs(6)
    out, tensors = model(*args), leaves(model, args)[: 1 if name == "bipartite" else None]
    directions = torch.randn(2, *out.shape).double()
    found = torch.autograd.grad(out, tensors, directions, True, is_grads_batched=True)
    assert_close([g[1] for g in found], torch.autograd.grad(out, tensors, directions[1]))


def test_a_vectorised_jacobian(monkeypatch):
    monkeypatch.setattr("pyg_spectral.ops.dense.SMALL", 0)
    conv, x = ChebConv(2, 2, 3), torch.randn(3, 2)
    assert_close(*(jacobian(lambda x: conv(x, P3), x, vectorize=v) for v in (True, False)))


@pytest.mark.parametrize("widths", [(2, 4), (4, 2)])
def test_a_cached_call_stays_short(widths):
    conv, x, calls = ChebConv(*widths, 3), torch.randn(3, widths[0]), []
    conv(x, P3)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        conv(x, P3)
    finally:
        sys.setprofile(None)
    package = Path(pyg_spectral.__file__).parent
    assert 10 < sum(Path(code.co_filename).is_relative_to(package) for code in calls) <= 75
