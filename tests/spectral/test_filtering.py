import pickle

import pygsp
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.testing import assert_close
from torch_geometric.utils import to_undirected

from pyg_spectral import responses
from pyg_spectral.utils import grid_graph, inverse_spectral_filter, spectral_filter
from tests.reference import NORMALIZATIONS, P3, X3, dense, dense_laplacian
from tests.strategies import graphs

EDGES, WEIGHT = grid_graph(7)[0], grid_graph(7)[1].double()
VALUES, VECTORS = torch.linalg.eigh(dense_laplacian(dense(EDGES, WEIGHT, 49), "sym"))
X = torch.randn(49, 3, generator=torch.Generator().manual_seed(0)).double()


def exact(response, x=X):
    return VECTORS @ (response(VALUES).unsqueeze(-1) * (VECTORS.t() @ x))


@pytest.mark.parametrize("backend", ["auto", "portable"], indirect=True)  # Triton: `tests/gpu`
@given(graphs(), st.sampled_from(NORMALIZATIONS), st.sampled_from([(), (2,)]))
def test_heat_and_tikhonov_equal_their_closed_forms(backend, graph, normalization, leading):
    edges, weight = to_undirected(*graph)
    laplacian = dense_laplacian(dense(edges, weight, graph[2]), normalization).t()
    x, bank = (
        torch.randn(*leading, graph[2], 2).double(),
        [responses.heat(0.3), responses.tikhonov(0.3)],
    )
    heat, smooth = (
        torch.matrix_exp(-0.3 * laplacian),
        (torch.eye(graph[2]) + 0.3 * laplacian).inverse(),
    )
    assert_close(spectral_filter(x, edges, bank[0], 40, weight, normalization), heat @ x)
    assert_close(
        spectral_filter(x, edges, bank, 60, weight, normalization),
        torch.stack([heat @ x, smooth @ x]),
    )


@pytest.mark.parametrize(
    "response",
    [
        responses.low_pass(0.5, 0.05),
        responses.high_pass(1, 0.1),
        responses.band_pass(0.5, 1, 0.1),
        responses.mexican_hat(4),
        responses.meyer(4),
    ],
)
def test_ready_responses_agree_with_the_eigenbasis(response):
    assert_close(
        spectral_filter(X, EDGES, response, 400, WEIGHT), exact(response), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", ["Heat", "MexicanHat", "Meyer"])
def test_agreement_with_pygsp(name):
    graph = pygsp.graphs.Graph(dense(EDGES, WEIGHT, 49).numpy())
    graph.compute_fourier_basis()
    theirs = (
        pygsp.filters.Heat(graph, 5) if name == "Heat" else getattr(pygsp.filters, name)(graph, 5)
    )
    ours = {
        "Heat": responses.heat(5 / graph.lmax),
        "MexicanHat": responses.mexican_hat(5, graph.lmax),
        "Meyer": responses.meyer(5, graph.lmax),
    }[name]
    assert_close(ours(torch.tensor(graph.e)).view(-1, 49), torch.tensor(theirs.evaluate(graph.e)))
    out = spectral_filter(X, EDGES, ours, 301, WEIGHT, None, graph.lmax * (1 + 1e-12))
    expected = torch.tensor(theirs.filter(X.numpy(), order=300)).view(49, 3, -1).movedim(2, 0)
    assert_close(out.view(-1, 49, 3), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "bank", [responses.mexican_hat(), responses.meyer(), responses.tikhonov(3)]
)
@pytest.mark.parametrize(("dtype", "atol"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_the_inverse_restores_the_signal(bank, dtype, atol):
    x = X.to(dtype)
    coefficients = spectral_filter(x, EDGES, bank, edge_weight=WEIGHT)
    assert_close(
        inverse_spectral_filter(coefficients, EDGES, bank, edge_weight=WEIGHT), x, atol=atol, rtol=0
    )


def test_jackson_damping_removes_the_overshoot():
    def gains(jackson):
        out = spectral_filter(VECTORS, EDGES, responses.low_pass(1.0), 30, WEIGHT, jackson=jackson)
        return (VECTORS * out).sum(0)

    assert gains(False).max() > 1.03
    assert 0 <= gains(True).min() < 0.01
    assert 0.99 < gains(True).max() <= 1


@pytest.mark.parametrize("several", [False, True])
def test_gradients_reach_signal_weights_and_response(several):
    def function(x, time, scale):
        response = [responses.heat(time), torch.sin] if several else responses.heat(time)
        return spectral_filter(x, EDGES, response, 12, WEIGHT * scale[EDGES].prod(0))

    inputs = X.clone(), torch.tensor(0.7).double(), torch.rand(49).double() + 1
    assert gradcheck(function, [t.requires_grad_() for t in inputs], fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spectral_filter(X3, P3[:, :3], torch.exp), "undirected"),
        (lambda: spectral_filter(X3, P3, torch.exp, 5, -torch.ones(4), None), "negative"),
        (
            lambda: spectral_filter(X3, P3, torch.exp, normalization=None, lambda_max=1),
            "below the largest",
        ),
        (lambda: spectral_filter(X3, P3, lambda e: (e - 1).sqrt()), "not finite"),
        (lambda: spectral_filter(X3, P3, lambda e: e[:3]), "each eigenvalue"),
        (lambda: spectral_filter(X3, P3, torch.exp, 10**9), "'K'"),
        (lambda: inverse_spectral_filter(X3, P3, responses.heat(50)), "no inverse"),
        (lambda: inverse_spectral_filter(X3, P3, responses.meyer()), "6 responses"),
        (lambda: inverse_spectral_filter(X3, P3, responses.low_pass(1)), "Pass 'K'"),
        (lambda: responses.band_pass(1, 0.5), "below"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "response", [responses.heat(5), responses.tikhonov(1.5), responses.meyer()]
)
def test_the_default_takes_enough_terms_for_a_hub(response):
    star = to_undirected(torch.stack([torch.zeros(299).long(), torch.arange(1, 300)]))
    out = spectral_filter(
        torch.ones(300, 1), star, pickle.loads(pickle.dumps(response)), normalization=None
    )
    assert_close(out.view(-1, 300)[0], torch.ones(300), atol=2e-3, rtol=0)


@pytest.mark.parametrize("jackson", [False, True])
@pytest.mark.parametrize(
    "response",
    [
        responses.low_pass(1),
        responses.tikhonov(1e6),
        responses.tikhonov(1e12),
        responses.heat(1e12),
        responses.high_pass(1e-8),
        responses.low_pass(2 - 1e-7),
        [responses.heat(), responses.band_pass(0.50001, 0.50002)],
        lambda eigenvalues: (eigenvalues != 1).float(),
    ],
)
def test_the_default_refuses_what_it_cannot_follow(response, jackson):
    with pytest.raises(ValueError, match="Pass 'K'"):
        spectral_filter(X, EDGES, response, jackson=jackson)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("response", "jackson"),
    [
        (responses.tikhonov(1e5), False),
        (responses.heat(1e5), False),
        (responses.high_pass(0.01, 0.002), False),
        (responses.heat(5), True),
    ],
)
def test_the_default_meets_its_tolerance_at_every_eigenvalue(response, jackson, dtype):
    out = spectral_filter(VECTORS.to(dtype), EDGES, response, None, WEIGHT, jackson=jackson)
    assert out.dtype == dtype
    assert (out - exact(response, VECTORS)).norm(dim=0).max() <= 1e-3


def test_each_response_of_a_list_meets_its_own_tolerance():
    bank = [responses.heat(), lambda eigenvalues: 1e-6 / (1 + 500 * eigenvalues)]
    out = spectral_filter(VECTORS, EDGES, bank, None, WEIGHT)
    assert (out[1] - exact(bank[1], VECTORS)).norm(dim=0).max() <= 1e-9


def test_a_slightly_low_bound():
    with pytest.raises(ValueError, match="below the largest"):
        spectral_filter(X, EDGES, torch.exp, 2000, WEIGHT, lambda_max=0.9999 * VALUES[-1])
    with pytest.raises(ValueError, match="below the largest"):
        spectral_filter(X, EDGES, torch.exp, 30, WEIGHT, lambda_max=0.99 * VALUES[-1])


def test_an_ill_conditioned_inverse_in_float32():
    x, arguments = X.float(), (EDGES, responses.tikhonov(30), 100, None, None)
    assert_close(
        inverse_spectral_filter(spectral_filter(x, *arguments), *arguments), x, atol=2e-3, rtol=0
    )


def test_a_learned_gain_may_start_at_zero():
    gain = torch.zeros(1, requires_grad=True)
    out = spectral_filter(X3, P3, lambda e: gain * torch.exp(-e))
    out.sum().backward()
    assert not out.any()
    assert_close(gain.grad[0], spectral_filter(X3, P3, responses.heat()).sum())
    assert not spectral_filter(X3, P3, responses.high_pass(3.0)).any()
