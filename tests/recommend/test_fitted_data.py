"""A model is used only with the ids that it was fitted on, and says nothing it has not learned."""

import copy
import io
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import assume, given
from hypothesis import strategies as st

from pyg_spectral.nn import NGCF, LightGCN
from pyg_spectral.recommend import GraphFilterCF, Interactions, Recommender, evaluate, fit
from pyg_spectral.recommend.training import Trainer
from tests.reference import UI_PAIRS, clustered, named, ui_model

DATA = clustered()
TRAIN, TEST = DATA.split_by_user(0.2)


def trained(train, kind=LightGCN):
    if kind is GraphFilterCF:
        return GraphFilterCF().fit(train)
    model = kind(getattr(train, "num_nodes", DATA.num_nodes), 8, 1)
    fit(model, train, 3, lr=0.05, progress=False)
    return model


def renamed(data, name):
    users, items = ([*map(name, row)] for row in data.pairs.tolist())
    return Interactions.from_ids(users, items)


def items_of(ranked):
    return [item for item, _ in ranked]


every_kind = pytest.mark.parametrize("kind", [LightGCN, NGCF, GraphFilterCF])


@every_kind
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (renamed(DATA, lambda i: i + 1), "text against numbers"),
        (renamed(DATA, lambda i: f"{i + 1}.0"), "two spellings"),
        (renamed(DATA, lambda i: f"x{i}"), "than the model was fitted on"),
        (DATA, "text against numbers"),
    ],
)
def test_another_numbering_is_refused(kind, other, message):
    model = trained(renamed(DATA, lambda i: str(i + 1)), kind)
    with pytest.raises(ValueError, match=message):
        Recommender(model, other)
    with pytest.raises(ValueError, match=message):
        evaluate(model, *other.split_by_user())
    if kind is not GraphFilterCF:
        with pytest.raises(ValueError, match=message):
            fit(model, other, 1)


@every_kind
def test_bare_pairs_of_the_same_data_serve(kind):
    data = renamed(DATA, lambda i: 3 * i + 1)
    train, test = data.split_by_user()
    model = trained(train, kind)
    expected = evaluate(model, train, test)
    assert evaluate(model, train.pairs, test.pairs) == expected
    assert evaluate(model, train, test.pairs) == evaluate(model, train.pairs, test) == expected
    assert len(Recommender(trained(train.pairs, kind), data).recommend(4)) == 10
    with pytest.raises(ValueError, match="'test' has no user ids"):
        evaluate(model, train, Interactions(test.pairs))


@every_kind
def test_a_leak_is_refused(kind):
    model, message = trained(DATA, kind), f"fitted on {len(TEST)} of the held-out pairs"
    torch.save(model, file := io.BytesIO())
    reloaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), reloaded):
        with pytest.raises(ValueError, match=message):
            evaluate(twin, TRAIN, TEST)


def test_the_record_outlasts_further_fits_and_casts():
    model = trained(DATA)
    assert model.state_dict().keys() == LightGCN(200, 8, 1).state_dict().keys()
    with pytest.raises(ValueError, match="held-out pairs in 'valid'"):
        fit(model, TRAIN, valid=TEST)
    fit(model, TRAIN, 1, progress=False)
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    for dtype in (torch.float64, torch.bfloat16):
        with pytest.raises(ValueError, match="fitted on"):
            evaluate(copy.deepcopy(model).to(dtype), TRAIN, TEST)

    model.reset_parameters()
    fit(model, TRAIN, 10, lr=0.05, progress=False)
    assert evaluate(model, TRAIN, TEST)["recall@20"] > 0.8


@pytest.mark.parametrize("kind", [LightGCN, NGCF])
def test_the_record_outlasts_a_loop_of_ones_own(kind):
    model = trained(DATA, kind)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(2):
        best = copy.deepcopy(model.state_dict())
        model(DATA.to_data().edge_index).sum().backward()
        optimizer.step()
    for _ in range(2):
        with pytest.raises(ValueError, match="held-out pairs in 'test'"):
            evaluate(model, TRAIN, TEST)
        with pytest.raises(ValueError, match="than the model was fitted on"):
            Recommender(model, renamed(DATA.select(DATA.pairs[0] > 0), lambda i: f"x{i}"))
        model.load_state_dict(best)


def test_a_checkpoint_knows_its_ids_and_earlier_fits(tmp_path):
    options = {"epochs": 1, "checkpoint": tmp_path / "run.pt", "progress": False}
    train, other = (renamed(TRAIN, lambda i, mark=mark: f"{mark}{i:03}") for mark in "ab")
    assert torch.equal(train.pairs, other.pairs)
    fit(model := LightGCN(200, 8, 1), train, **options)
    fit(model, train, **options)
    with pytest.raises(ValueError, match="another set of ids"):
        fit(LightGCN(200, 8, 1), other, **options)

    options["checkpoint"] = tmp_path / "second run.pt"
    fit(trained(DATA), TRAIN, **options)
    with pytest.raises(ValueError, match="another earlier fit"):
        fit(LightGCN(200, 8, 1), TRAIN, **options)


def test_an_interrupted_run_has_seen_its_pairs(monkeypatch):
    model, step = LightGCN(200, 8, 1), Trainer.step

    def step_and_stop(*args):
        step(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "step", step_and_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(model, DATA, progress=False)
    with pytest.raises(ValueError, match="fitted on"):
        evaluate(model, TRAIN, TEST)


def test_pygs_own_model_evaluates_and_serves():
    ours, theirs = trained(TRAIN), pyg.LightGCN(200, 8, 1)
    theirs.load_state_dict(ours.state_dict())
    assert evaluate(theirs, TRAIN, TEST) == pytest.approx(evaluate(ours, TRAIN, TEST))
    lists = [items_of(Recommender(model, DATA).recommend(3)) for model in (ours, theirs)]
    assert lists[0] == lists[1]


def test_data_without_names_keeps_its_meaning():
    core, named_core = TRAIN.k_core(6), renamed(TRAIN, int).k_core(6)
    assert 0 < core.num_users < TRAIN.num_users
    model = trained(core, GraphFilterCF)
    expected = evaluate(model, named_core, renamed(TEST, int))
    assert evaluate(model, core, TEST) == expected
    assert evaluate(model, core.k_core(1).split_randomly(0)[0], TEST) == expected
    assert expected["num_cold_users"] == len({u for u, _ in named(TEST)} - set(core.user_ids))


def test_text_is_not_matched_with_numbers():
    train = Interactions(UI_PAIRS, user_ids=["1", "2"], item_ids=["x", "y", "z"])
    with pytest.raises(
        ValueError, match="user 2 is '2' in the training data: text against numbers"
    ):
        evaluate(ui_model(), train, Interactions.from_ids([2], ["x"]))
    with pytest.raises(ValueError, match="No user of 'test' is among"):
        evaluate(ui_model(), train, Interactions.from_ids(["stranger"], ["x"]))


@every_kind
def test_an_untrained_item_is_in_no_list(kind, tmp_path):
    users, items = [0, 1, 2, 3, 0, 1, 2, 3, 0], [0, 1, 2, 3, 1, 2, 3, 0, 4]
    data = Interactions.from_ids(users, items, time=[0] * 8 + [1])
    train, _ = data.split_by_time(0.1)
    model = trained(train, kind)
    Recommender(model, data).save(tmp_path / "model.pt")
    for served in (Recommender(model, train), Recommender.load(tmp_path / "model.pt")):
        assert sorted(items_of(served.recommend(1))) == [0, 3]
        assert sorted(items_of(served.recommend(1, candidates=[0, 4]))) == [0]
        assert sorted(items_of(served.similar_items(0))) == [1, 2, 3]
        assert sorted(items_of(served.recommend_for_new_user([0]))) == [1, 2, 3]
    assert evaluate(model, train, torch.tensor([[1, 1], [0, 3]]), k=2)["recall@2"] == 1


@every_kind
def test_a_user_with_only_untrained_items_gets_popular_ones(kind):
    data = Interactions.from_ids([0, 1, 1, 2, 2, 3], [2, 2, 1, 2, 0, 3], time=[0] * 5 + [1])
    served = Recommender(trained(data.split_by_time(0.1)[0], kind), data)
    assert served.recommend(3) == served.recommend_for_new_user([3])
    assert served.recommend(3) == [(2, 0.75), (0, 0.25), (1, 0.25)]


@every_kind
def test_users_without_a_training_pair_get_popular_items(kind):
    train = Interactions(torch.tensor([[1, 1, 2, 2, 4], [2, 0, 2, 1, 2]]), 5, 4)
    model = trained(train, kind)
    served, popular = Recommender(model, train), [(2, 1), (0, 1 / 3), (1, 1 / 3)]
    popular = [(item, pytest.approx(share)) for item, share in popular]
    assert served.recommend_many([0, 1, 3]) == [popular, served.recommend(1), popular]
    assert served.recommend(0) == served.recommend_for_new_user([3]) == popular
    assert served.recommend(0, candidates=[1, 3]) == popular[2:]
    test = torch.tensor([[0, 1, 3, 9], [2, 1, 0, 1]])  # User 9 is not even in the training data.
    result = evaluate(model, train, test, k=1)
    assert (result["recall@1"], result["num_cold_users"]) == (0.5, 3)
    assert evaluate(model, train, test, 1, exclude=torch.tensor([[3], [2]]))["recall@1"] == 0.75


@given(
    parts=st.dictionaries(
        st.tuples(st.integers(0, 5), st.integers(0, 7)), st.integers(0, 2), min_size=12
    ),
    k=st.integers(1, 4),
)
def test_evaluate_measures_the_lists_that_are_served(parts, k):
    assume(len(set(parts.values())) == 3)
    train, valid, test = (
        Interactions(torch.tensor([pair for pair in parts if parts[pair] == part]).t(), 6, 8)
        for part in range(3)
    )
    model = LightGCN(14, 4, 2)
    served, recalls = Recommender(model, train), []
    for user in test.pairs[0].unique().tolist():
        allowed = [item for item in range(8) if (user, item) not in named(valid)]
        truth = {item for other, item in named(test) if other == user}
        recalls.append(len(truth & {*items_of(served.recommend(user, k, allowed))}) / len(truth))
    result = evaluate(model, train, test, k, exclude=valid)
    assert result[f"recall@{k}"] == pytest.approx(sum(recalls) / len(recalls))


def test_strangers_in_test_and_exclude_are_told_apart():
    train = Interactions.from_ids(["ann", "bob", "bob"], ["tea", "tea", "jam"])
    model, test = trained(train), Interactions.from_ids(["ann", "zoe"], ["jam", "jam"])
    for users, recall in ((["max"], 0.5), (["zoe"], 1), (["max", "zoe"], 1)):
        valid = Interactions.from_ids(users, ["tea"] * len(users))
        assert evaluate(model, train, test, 1, exclude=valid)["recall@1"] == recall


def test_excluding_the_test_pairs_is_an_error():
    with pytest.raises(ValueError, match="or in 'exclude'"):
        evaluate(LightGCN(200, 8, 1), TRAIN, TEST, exclude=TEST)
