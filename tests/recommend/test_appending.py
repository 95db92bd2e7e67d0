"""New pairs, users and items, and models that go on with them."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_spectral.nn import NGCF, LightGCN, SoftmaxLightGCN
from pyg_spectral.recommend import (
    GraphFilterCF,
    Interactions,
    Recommender,
    evaluate,
    fit,
    warm_start,
)
from tests.reference import UI_PAIRS, clustered, named


def by_name(pairs):
    users, items = pairs.tolist()
    return Interactions.from_ids([f"u{user}" for user in users], [f"i{item}" for item in items])


PAIRS = clustered().pairs
IS_OLD = (PAIRS[0] >= 12) & (PAIRS[1] >= 4)
OLD, NEW = by_name(PAIRS[:, IS_OLD]), by_name(PAIRS[:, ~IS_OLD])

ids = st.sampled_from([0, 1, 2, 10, "a", "b", "007"])
rows = st.lists(st.tuples(ids, ids, st.integers(0, 9)), min_size=1, max_size=12)


@given(rows, rows)
def test_appending_is_reading_all_rows_but_for_the_numbering(first, second):
    old, new, whole = (
        Interactions.from_ids(*map(list, zip(*part, strict=True)))
        for part in (first, second, first + second)
    )
    before, both = named(old), old.append(new)

    def times(data):
        pairs = [(data.user_ids[user], data.item_ids[item]) for user, item in data.pairs.t()]
        return dict(zip(pairs, data.time, strict=True))

    assert times(both) == times(whole)
    assert (both.num_users, both.num_items) == (whole.num_users, whole.num_items)
    assert both.user_ids[: old.num_users] == list(old.user_ids)
    assert both.item_ids[: old.num_items] == list(old.item_ids)
    assert named(old) == before


def test_data_without_ids_grows_by_index():
    old, new = Interactions(UI_PAIRS), torch.tensor([[3], [1]])
    for form in (new, Interactions(new), Interactions.from_ids([3], [1])):
        both = old.append(form)
        assert (named(both), both.num_users, both.num_items) == (named(old) | {(3, 1)}, 4, 3)
    assert named(OLD.append(new)) == named(OLD) | {(OLD.user_ids[3], OLD.item_ids[1])}


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (OLD, torch.tensor([[0], [76]]), IndexError, "needs a raw id"),
        (OLD, Interactions(UI_PAIRS), ValueError, "have no user ids"),
        (Interactions(UI_PAIRS), NEW, ValueError, "'u0' is no index"),
        (Interactions(UI_PAIRS), Interactions.from_ids([2**30], [0]), ValueError, "raw id"),
        (Interactions.from_ids(["1"], [2]), Interactions.from_ids([1], [2]), ValueError, "text"),
        (OLD, Interactions.from_ids(["u"], ["i"], [5]), ValueError, "Only the new pairs have"),
        (Interactions(UI_PAIRS, time=[1] * 4), UI_PAIRS, ValueError, "Only the old pairs have"),
    ],
)
def test_what_cannot_be_appended(old, new, error, message):
    with pytest.raises(error, match=message):
        old.append(new)


def test_a_filter_refits():
    data, model = OLD.append(NEW), GraphFilterCF().fit(OLD)
    found = Recommender(model.fit(data), data).recommend("u0", 5)
    whole = by_name(PAIRS)
    expected = Recommender(GraphFilterCF().fit(whole), whole).recommend("u0", 5)
    assert dict(found) == pytest.approx(dict(expected))


class Factors(torch.nn.Module):
    def __init__(self, num_nodes, width, _):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(0.1 * torch.randn(num_nodes, width))
        self.requires_grad_()

    def get_embedding(self, edge_index):
        return self.embedding.weight


def created(kind, data):
    if kind is SoftmaxLightGCN:
        return kind(data.num_users, data.num_items, 8, 1)
    return kind(data.num_nodes, 8, 1)


@pytest.mark.parametrize("data", [OLD.append(NEW), by_name(PAIRS)], ids=["appended", "read anew"])
@pytest.mark.parametrize("kind", [LightGCN, NGCF, SoftmaxLightGCN, Factors])
def test_a_warm_start_keeps_what_was_learned(kind, data):
    model = created(kind, OLD)
    fit(model, OLD, 10, 256, 0.03, progress=False)

    def rows(data):
        return dict(zip([*data.user_ids, *data.item_ids], model.embedding.weight, strict=True))

    before = rows(OLD)
    assert warm_start(model, data) is model
    after = rows(data)
    assert all(torch.equal(after[name], row) for name, row in before.items())
    neighbours = [before[item] for user, item in named(NEW) if user == "u0" and item in before]
    torch.testing.assert_close(after["u0"], torch.stack(neighbours).mean(0), rtol=0, atol=0.02)
    averaged = {(user, item) for user, item in named(NEW) if user in before or item in before}
    assert set(named(model.fitted_on)) == {*named(OLD), *averaged}
    with pytest.raises(ValueError, match="held-out pairs"):
        evaluate(model, *data.split_by_user())

    fit(model, data, 1, 256, 0.01, progress=False)
    assert named(model.fitted_on) == named(data)
    best = dict(Recommender(model, data).recommend("u4", 20, exclude_seen=False))
    assert "i0" in best
    assert sum(int(item[1:]) % 4 == 0 for item in best) >= 17
    created(kind, data).load_state_dict(model.state_dict())


def test_what_cannot_start_warm():
    model, data = LightGCN(OLD.num_nodes, 8, 1), OLD.append(NEW)
    with pytest.raises(TypeError, match=r"call its fit\(data\) again"):
        warm_start(GraphFilterCF().fit(OLD), data)
    with pytest.raises(ValueError, match="no 'fitted_on'"):
        warm_start(model, data)
    model.fitted_on, weight = OLD, model.embedding.weight
    with pytest.raises(ValueError, match="not the new pairs alone"):
        warm_start(model, NEW)
    with pytest.raises(ValueError, match="cannot be matched"):
        warm_start(model, by_name(PAIRS).pairs)
    assert (model.embedding.weight, model.fitted_on) == (weight, OLD)
    assert warm_start(model, data.pairs).num_nodes == 200


def test_the_pairs_that_start_a_new_row_cannot_test_it():
    model, data = LightGCN(OLD.num_nodes, 8, 1), OLD.append(NEW)
    model.fitted_on = OLD
    is_test = (data.pairs[0] >= OLD.num_users) & (data.pairs[1] % 2 == 0)
    train, test = data.select(~is_test), data.select(is_test)
    assert evaluate(warm_start(copy.deepcopy(model), train), train, test)["num_known_pairs"] == 0
    with pytest.raises(ValueError, match="held-out pairs"):
        evaluate(warm_start(model, data), train, test)


@pytest.mark.parametrize("date", ["2024-01-31", np.datetime64("2024-01-31")])
def test_dates_go_only_with_dates(date):
    old = Interactions.from_ids(["ann", "ann"], ["tea", "jam"], [date] * 2).k_core(1)
    both = old.append(Interactions.from_ids(["bob"], ["tea"], ["2024-02-01T00:00Z"]))
    assert both.time.tolist() == [1_706_659_200 * 10**6] * 2 + [1_706_745_600 * 10**6]
    in_seconds = Interactions.from_ids(["eve"], ["tea"], [1_706_832_000])
    with pytest.raises(ValueError, match="old pairs' times are dates"):
        both.append(in_seconds)
    with pytest.raises(ValueError, match="new pairs' times are dates"):
        in_seconds.append(both)


def test_times_of_an_unknown_kind_are_dates_only_if_they_can_be():
    dates = Interactions.from_ids(["bob"], ["tea"], ["2024-02-01"])
    whole, fractional = (Interactions.from_ids(["ann"], ["tea"], [time]) for time in (7, 7.5))
    del whole.has_dates, fractional.has_dates  # as in a pickle of 0.2.0
    assert whole.append(dates).time.tolist() == [7, 1_706_745_600 * 10**6]
    with pytest.raises(ValueError, match="new pairs' times are dates"):
        fractional.append(dates)
