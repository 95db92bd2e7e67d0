import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_spectral.recommend import top_k


def plain_top_k(users, items, k, exclude, candidates):
    scores = users.double() @ items.double().t()
    scores[tuple(exclude)] = -torch.inf
    if candidates is not None:
        scores[:, ~torch.isin(torch.arange(len(items)), candidates)] = -torch.inf
    scores, best = F.pad(scores, (0, k), value=-torch.inf).sort(descending=True, stable=True)
    return scores[:, :k].to(users.dtype), best[:, :k].masked_fill(scores[:, :k].isinf(), -1)


@given(
    num_users=st.sampled_from([1, 9, 150]),
    num_items=st.sampled_from([1, 7, 300, 2500]),
    k=st.sampled_from([1, 5, 20]),
    limited=st.booleans(),
    batch_size=st.sampled_from([50, 2048]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_exact_with_ties(backend, num_users, num_items, k, limited, batch_size, dtype):
    # Small whole numbers: every score is exact, many tie, and the items' lengths differ widely.
    users = torch.randint(-2, 3, (num_users, 3)).to(dtype)
    items = (torch.randint(-3, 4, (num_items, 3)) * 2 ** torch.randint(6, (num_items, 1))).to(dtype)
    exclude = torch.stack([torch.randint(n, (8 * num_users,)) for n in (num_users, num_items)])
    candidates = torch.randint(num_items, (num_items // 2,)) if limited else None
    expected = plain_top_k(users, items, k, exclude, candidates)
    assert_close(top_k(users, items, k, exclude, candidates, batch_size), expected, rtol=0, atol=0)


def test_half_types_and_no_users():
    users, items = torch.randn(200, 16).bfloat16(), torch.randn(999, 16).bfloat16()
    assert_close(top_k(users, items, 3)[0], (users.float() @ items.float().t()).topk(3).values)
    assert top_k(users[:0], items, 3)[1].shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": 0}, ValueError, "'k'"),
        ({"k": 10**9}, ValueError, "users times k"),
        ({"exclude": torch.tensor([[0], [3]])}, IndexError, "'exclude' holds index 3"),
        ({"candidates": torch.tensor([-1])}, IndexError, "index -1"),
        ({"item_embedding": torch.ones(3, 5)}, ValueError, "must be"),
        ({"item_embedding": torch.eye(3).log()}, ValueError, "Item 0"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        top_k(**{"user_embedding": torch.eye(3), "item_embedding": torch.eye(3), "k": 1, **options})
