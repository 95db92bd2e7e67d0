"""Tables, callables and recommenders as scorers, against dense scores."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric import metrics

from pyg_spectral.nn import LGConv
from pyg_spectral.recommend import GraphFilterCF, Interactions, Recommender, evaluate, storage
from tests.reference import clustered, named

USERS, ITEMS = [f"u{i}" for i in range(120)], [f"i{i}" for i in range(80)]
DATA = Interactions(clustered().pairs, user_ids=USERS, item_ids=ITEMS)
TRAIN, TEST = DATA.split_by_user(0.2)
U, V = torch.randn(200, 6, generator=torch.Generator().manual_seed(0)).split([120, 80])
SCORES = U @ V.t()


class Tables(torch.nn.Module):
    def __init__(self, table, **attributes):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(table.clone(), freeze=False)
        vars(self).update(attributes)

    def get_embedding(self, graph):
        return self.embedding.weight


class Lookup(torch.nn.Module):
    def forward(self, users):
        assert (self.training, torch.is_grad_enabled()) == (False, False)
        return SCORES[users]


def reloaded(recommender, folder):
    recommender.save(folder / "model.pt")
    return Recommender.load(folder / "model.pt")


def items_of(ranked):
    return [item for item, _ in ranked]


@pytest.mark.parametrize(
    "scorer",
    [
        (U.numpy(), V.double().numpy()),
        [U.clone().requires_grad_(), V.t().contiguous().t()],
        lambda users: SCORES[users],
        lambda users: SCORES.numpy()[users],
        lambda users: SCORES[users].argsort().argsort() + 2**40,
        Lookup(),
        Recommender((U, V), TRAIN),
        Recommender((U, V), TRAIN).scores,
    ],
)
def test_all_scorers_agree(scorer):
    model = Tables(torch.cat([U, V]))
    assert evaluate(scorer, TRAIN, TEST, [1, 9], 17) == evaluate(model, TRAIN, TEST, [1, 9])
    expected = SCORES.index_put(tuple(TRAIN.pairs), torch.tensor(-torch.inf)).topk(5).indices
    served = Recommender(scorer, TRAIN)
    assert torch.equal(served.top_k(torch.arange(120), 5)[1], expected)
    assert items_of(served.recommend("u3", 5)) == [ITEMS[i] for i in expected[3]]


def test_a_callable_gets_batches_and_keeps_its_result(backend):
    counts, sizes = torch.arange(80.0), []
    counts[79] = -torch.inf
    before = counts.clone()

    def popular(users):
        sizes.append(len(users.zero_()))
        return counts[None] if len(users) == 1 else counts.expand(len(users), -1)

    test = TEST.select(TEST.pairs[0] < 9)
    assert evaluate(popular, TRAIN, test, batch_size=4, k=80)["coverage@80"] == 79 / 80
    assert sizes == [4, 4, 1]
    assert items_of(Recommender(popular, TRAIN).recommend("u0", 2, None, False)) == ["i78", "i77"]
    assert torch.equal(counts, before)


@pytest.mark.parametrize(
    ("scorer", "error", "message"),
    [
        ((V, U), ValueError, r"\[120, D\] for the users"),
        ((U, V[:, :3]), ValueError, r"got \[120, 6\] and \[80, 3\]"),
        ((U, V.tolist()), TypeError, "dense tensors or arrays"),
        ((U, V / 0), ValueError, "Item 0 has a NaN or infinite"),
        ((U / 0, V), ValueError, "NaN or"),
        (lambda users: SCORES, ValueError, r"got \[120, 80\]"),
        (lambda users: SCORES[users].log(), ValueError, "NaN"),
        (lambda users: None, TypeError, "got NoneType"),
        (SCORES, TypeError, "pair of user and item tables"),
    ],
)
def test_bad_scorers(scorer, error, message):
    with pytest.raises(error, match=message):
        evaluate(scorer, TRAIN, TEST, batch_size=50)
    with pytest.raises(error, match=message):
        Recommender(scorer, TRAIN).recommend("u1")


def test_what_a_callable_cannot_do(tmp_path):
    served = Recommender(Lookup(), TRAIN)
    for task, message in (
        (lambda: served.save(tmp_path / "model.pt"), "cannot be saved"),
        (lambda: served.similar_items("i1"), "cannot compare items"),
        (lambda: served.recommend_for_new_user(["i1"]), "cannot score a new user"),
        (lambda: served.explain("u1", "i1"), "Only a GraphFilterCF"),
        (served.item_embeddings, "no embeddings in a callable"),
    ):
        with pytest.raises(TypeError, match=message):
            task()
    assert list(tmp_path.iterdir()) == []


def test_a_snapshot_shares_no_memory():
    users, model = U.clone(), Tables(torch.cat([U, V]))
    snapshots = [Recommender(scorer, TRAIN) for scorer in ((users, V), model)]
    users.zero_(), model.embedding.weight.data.zero_()
    for served in snapshots:
        served.user_embeddings()[1].zero_()
        assert_close(served.scores(torch.arange(120)), SCORES)
        assert served.item_embeddings()[0] == ITEMS
        assert torch.equal(served.item_embeddings()[1], V)
    with pytest.raises(IndexError, match="index -1"):
        served.scores([-1])


def test_each_users_values_are_pygs():
    test = Interactions.from_ids(*zip(*named(TEST), ("stranger", "i3"), strict=True))
    table, means = (evaluate((U, V), TRAIN, test, 7, per_user=each) for each in (True, False))
    assert set(table["user"]) == {user for user, _ in named(test)}
    assert np.array(table["user"])[table["is_cold"]].tolist() == ["stranger"]
    lists = Recommender((U, V), TRAIN).recommend_many(table["user"], 7, unknown="popular")
    lists = torch.tensor([[ITEMS.index(item) for item, _ in ranked] for ranked in lists])
    assert means["coverage@7"] == len(lists.unique()) / 80
    for name in ("Recall", "NDCG", "Precision", "HitRatio", "MAP", "MRR"):
        key = f"{name.replace('HitRatio', 'hit_rate').lower()}@7"
        assert means[key] == table[key].mean()
        for user, row, value in [*zip(table["user"], lists, table[key], strict=True)][::4]:
            metric = getattr(metrics, f"LinkPred{name}")(7)
            truth = [(0, ITEMS.index(item)) for other, item in named(test) if other == user]
            metric.update(row[None], torch.tensor(truth).t())
            assert value == pytest.approx(float(metric.compute()), abs=1e-6)


@pytest.mark.parametrize("model", [(U, V), GraphFilterCF().fit(TRAIN)])
def test_a_loaded_recommender_is_matched_by_raw_id(model, tmp_path):
    served, expected = reloaded(Recommender(model, TRAIN), tmp_path), evaluate(model, TRAIN, TEST)
    train, test = (Interactions.from_ids(*zip(*named(part), strict=True)) for part in (TRAIN, TEST))
    assert train.item_ids != TRAIN.item_ids
    columns = zip((train.user_ids, train.item_ids), zip(*named(TEST), strict=True), strict=True)
    indices = torch.stack([ids.indices(column) for ids, column in columns])
    for pairs in ((train, test), (train, indices), (TRAIN.pairs, TEST.pairs), (TRAIN.pairs, test)):
        assert evaluate(served, *pairs) == expected
    with pytest.raises(ValueError, match="numbers them otherwise"):
        Recommender(served, train)


def test_a_recommender_knows_what_it_has_seen(tmp_path):
    leaking = GraphFilterCF().fit(DATA)
    for served in (Recommender((U, V), DATA), Recommender(leaking, TRAIN)):
        for twin in (reloaded(served, tmp_path), pickle.loads(pickle.dumps(served))):
            for scorer in (served, twin, twin.scores, Recommender(twin, TRAIN)):
                with pytest.raises(ValueError, match=f"fitted on {len(TEST)} of the held-out"):
                    evaluate(scorer, TRAIN, TEST)


def test_the_caller_says_whether_cold_scores_count(tmp_path):
    train, test = Interactions(torch.tensor([[0, 1], [0, 1]]), 3, 3), torch.tensor([[0, 2], [2, 1]])
    tables = torch.tensor([[1.0], [1], [-1]]), torch.tensor([[2.0], [1], [3]])
    for name, recalls in (("scores_cold_items", [1, 0]), ("scores_cold_users", [0, 1])):
        model, says = Tables(torch.cat(tables), **{name: True}), {name: True}
        loaded = reloaded(Recommender(model, train), tmp_path)
        for scorer, options, expected in (
            (tables, {}, [0, 0]),
            (tables, says, recalls),
            (lambda users: tables[0][users] @ tables[1].t(), says, recalls),
            (model, {}, recalls),
            (loaded, {}, recalls),
            (model, {name: False}, [0, 0]),
            (loaded, {name: False}, [0, 0]),
        ):
            result = evaluate(scorer, train, test, 1, per_user=True, **options)
            assert result["recall@1"].tolist() == expected
            served = Recommender(scorer, train, **options)
            firsts = [served.recommend(user, 1)[0][0] for user in (0, 2)]
            assert [firsts[0] == 2, firsts[1] == 1] == expected


def test_a_bias_is_no_direction(tmp_path):
    directions, degree = F.normalize(V), TRAIN.pairs[1].bincount()
    items = torch.cat([directions, degree.log()[:, None]], dim=1)
    table = torch.cat([F.pad(5 * F.normalize(U), (0, 1), value=1), items])
    served = Recommender(Tables(table, has_item_bias=True), TRAIN)
    user = 5 * F.normalize(((degree[:2] + 1) ** -0.5) @ directions[:2], dim=0)
    for twin in (served, reloaded(served, tmp_path)):
        for ranked, scores in (
            (twin.similar_items("i0", 80), directions @ directions[0]),
            (twin.recommend_for_new_user(["i0", "i1"], 80), directions @ user + degree.log()),
        ):
            scores = dict(zip(ITEMS, scores.tolist(), strict=True))
            assert len(ranked) >= 78
            assert ranked == [(i, pytest.approx(scores[i], abs=1e-5)) for i, _ in ranked]
    assert storage.load(tmp_path / "model.pt", "recommender")["format"] == 2


def test_a_row_that_was_never_trained_makes_no_list(tmp_path):
    class Spreading(Tables):
        def get_embedding(self, graph):
            return LGConv()(self.embedding.weight, graph)

    old, table = TRAIN.select(TRAIN.pairs[0] > 0), torch.cat([U, V])
    factors, spreading = Tables(table, fitted_on=old), Spreading(table, fitted_on=old)
    served, own = Recommender(factors, TRAIN), Recommender((U, V), TRAIN)
    popular = served.recommend(
        "?",
        exclude=TRAIN.item_ids.at(TRAIN.pairs[1, TRAIN.pairs[0] == 0].tolist()),
        unknown="popular",
    )
    for each in served, reloaded(served, tmp_path), Recommender(Recommender(spreading, old), TRAIN):
        assert each.recommend("u0") == each.recommend_many(["u0"])[0] == popular
    assert served.recommend("u1") == own.recommend("u1")
    assert evaluate(factors, TRAIN, TEST) == evaluate(served, TRAIN, TEST)
    assert Recommender(spreading, TRAIN).recommend("u0") != popular
    assert Recommender(factors, TRAIN, scores_cold_users=True).recommend("u0") == own.recommend(
        "u0"
    )


def test_a_modules_method_scores_as_the_module_does():
    module, train = Lookup(), TRAIN.select(TRAIN.pairs[1] >= 20)
    module.scores_cold_items = True
    assert evaluate(module.forward, train, TEST) == evaluate(module, train, TEST)
    assert module.training


def test_threads_never_meet_a_module_in_training_mode():
    class Slow(Lookup):
        def forward(self, users):
            time.sleep(0.002 * (1 + int(users[0])))
            return super().forward(users)

    served = Recommender(module := Slow(), TRAIN)
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(served.recommend, USERS[:8])] == [*map(served.recommend, USERS[:8])]
    assert module.training


def test_exported_embeddings_leave_out_what_was_never_trained():
    served = Recommender((U, V), TRAIN.select((TRAIN.pairs[0] != 0) & (TRAIN.pairs[1] != 79)))
    (users, user_rows), (items, item_rows) = served.user_embeddings(), served.item_embeddings()
    assert (users, items) == (USERS[1:], ITEMS[:-1])
    assert_close(user_rows @ item_rows.t(), SCORES[1:, :-1])
