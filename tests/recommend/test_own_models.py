"""`fit` with a user's model, loss, optimiser and callback."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import (
    Recommender,
    TripleSampler,
    evaluate,
    fit,
    triple_loss,
    warm_start,
)
from tests.reference import clustered

TRAIN, VALID = clustered().split_by_user(0.2)
OPTIONS = {"batch_size": 256, "progress": False}


class Table(torch.nn.Module):
    def __init__(self, rows=200):
        super().__init__()
        self.table = torch.nn.Parameter(0.1 * torch.randn(rows, 16))

    def get_embedding(self, edge_index):
        return self.table


class WithFeatures(torch.nn.Module):
    """PyG's own layers: lazy, with dropout, running statistics and a constant input."""

    def __init__(self, features):
        super().__init__()
        self.register_buffer("features", features)
        self.conv, self.norm = pyg.SAGEConv(-1, 16), torch.nn.BatchNorm1d(16)

    def get_embedding(self, edge_index):
        return self.norm(self.conv(F.dropout(self.features, 0.1, self.training), edge_index))

    def training_loss(self, edge_index, batch):
        users, items, negatives = (self.get_embedding(edge_index)[nodes] for nodes in batch)
        return F.relu(1 + (users * (negatives[:, 0] - items)).sum(1)).mean()


def hinge(model, edge_index, batch, margin=1.0):
    rows = model.get_embedding(edge_index)
    differences = rows[batch.negatives] - rows[batch.items, None]
    return F.relu(margin + (rows[batch.users, None] * differences).sum(2)).mean()


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (Table, {"lr": 0.03}),
        (Table, {"optimizer": partial(torch.optim.Adagrad, lr=0.2), "loss": hinge}),
        (Table, {"lr": 0.05, "sample_by": "history", "batch_size": 20}),
        (lambda: WithFeatures(torch.eye(200)), {"lr": 0.01}),
        (lambda: pyg.LightGCN(200, 16, 2), {"lr": 0.03, "num_negatives": 2}),
        (lambda: pyg.LightGCN(200, 16, 2, normalize=False), {"lr": 0.03}),
    ],
)
def test_any_module_learns_and_is_validated(build, options):
    model = build()
    history = fit(model, TRAIN, 10, valid=VALID, **OPTIONS | options)
    best = max(record["recall@20"] for record in history)
    assert evaluate(model, TRAIN, VALID)["recall@20"] == best > 0.85  # Guessing gives 0.27.
    assert model.fitted_on is TRAIN


def test_the_default_loss_of_a_bare_table_is_the_formula():
    model = Table().double()
    users, items, unseen = TripleSampler(TRAIN, num_negatives=3).sample(50)
    rows = [model.table[nodes] for nodes in (users[:, None], items[:, None] + 120, unseen + 120)]
    penalty = sum(row.square().sum(2).mean() for row in rows) / 2
    expected = F.softplus((rows[0] * (rows[2] - rows[1])).sum(2)).mean() + 0.3 * penalty
    assert_close(triple_loss(model, None, users, items + 120, unseen + 120, 0.3), expected)


def test_a_recommender_is_a_snapshot_even_of_a_bare_table():
    recommender = Recommender(model := Table(), TRAIN)
    before = recommender.recommend(0)
    fit(model, TRAIN, 1, lr=0.1, **OPTIONS)
    assert recommender.recommend(0) == before


def test_an_overridden_recommendation_loss_is_the_loss():
    class Constant(LightGCN):
        def recommendation_loss(self, positive, negative):
            assert positive.shape == negative.shape == (2 * len(TRAIN),)
            return 0 * positive.sum() + 7

    class Doubled(LightGCN):
        def recommendation_loss(self, *scores, **kwargs):
            assert kwargs["node_id"].unique().shape == kwargs["node_id"].shape
            return 2 * super().recommendation_loss(*scores, **kwargs)

    options = {"batch_size": len(TRAIN), "num_negatives": 2, "progress": False}
    assert fit(Constant(200, 4, 1), TRAIN, 1, **options)[0]["loss"] == 7
    assert fit(Doubled(200, 4, 1), TRAIN, 1, **options)[0]["loss"] == pytest.approx(1.38, abs=0.02)
    with pytest.raises(ValueError, match="has a loss of its own"):
        fit(Doubled(200, 4, 1), TRAIN, l2=0.1)


def test_histories_cover_each_pair_once_an_epoch():
    batches = []

    def recorded(model, edge_index, batch):
        batches.append(batch)
        return hinge(model, edge_index, batch)

    fit(Table(), TRAIN, 1, 50, loss=recorded, sample_by="history", progress=False)
    assert [len(batch.users.unique()) for batch in batches] == [50, 50, 20]
    users, items, negatives = map(torch.cat, zip(*batches, strict=True))
    pairs = 200 * TRAIN.pairs[0] + TRAIN.pairs[1] + 120
    assert_close((200 * users + items).sort().values, pairs)
    assert not torch.isin(200 * users[:, None] + negatives, pairs).any()


def test_an_own_optimizer_keeps_its_rates():
    model = Table()
    optimizer = torch.optim.SGD(model.parameters(), 0.4)

    def halve(record):
        optimizer.param_groups[0]["lr"] /= 2

    history = fit(model, TRAIN, 3, optimizer=optimizer, callback=halve, **OPTIONS)
    assert [record["lr"] for record in history] == [0.4, 0.2, 0.1]
    history = fit(model, TRAIN, 2, optimizer=optimizer, decay=1, **OPTIONS)
    assert [record["lr"] for record in history] == [0.05, 0.025]
    assert optimizer.param_groups[0]["lr"] == 0.05


def test_an_optimizer_that_evaluates_the_loss_again():
    def distance(model, edge_index, batch):
        return (model.table - 1).square().sum()

    fit(model := Table(), TRAIN, 1, 10_000, loss=distance, optimizer=torch.optim.LBFGS)
    assert_close(model.table, torch.ones(200, 16), atol=1e-3, rtol=0)


def test_a_stopped_run_resumes_to_the_same_result(tmp_path):
    def run(features=None, stop=None, **options):
        def callback(record):
            record["twice"] = np.float32(2 * record["epoch"])
            return np.int64(record["epoch"]) == stop

        torch.manual_seed(0)
        model = WithFeatures(torch.eye(200) if features is None else features)
        options = {"optimizer": partial(torch.optim.RMSprop, lr=0.01), **options}
        history = fit(model, TRAIN, 4, callback=callback, **OPTIONS, **options)
        return model.state_dict(), [record["twice"] for record in history]

    path = tmp_path / "run.pt"
    assert run(stop=2, checkpoint=path, checkpoint_every=5)[1] == [2, 4]
    for options, cause in (
        ({"features": 2 * torch.eye(200)}, "model.features"),
        ({"optimizer": partial(torch.optim.RMSprop, lr=0.02)}, "optimizer"),
        ({"loss": partial(hinge, margin=2.0)}, "loss"),
    ):
        with pytest.raises(ValueError, match=f"another {cause}"):
            run(checkpoint=path, **options)
    assert_close(run(checkpoint=path), run(), rtol=0, atol=0)


def test_a_callbacks_other_results_do_not_stop_the_run():
    assert len(fit(Table(), TRAIN, 2, callback=len, **OPTIONS)) == 2


class Pair(Table):
    def get_embedding(self, edge_index):
        return self.table.split([120, 80])


class Misspelt(Table):
    def default_recipe(self, train):
        return {"rate": 0.1}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (torch.nn.Linear(1, 1), {}, r"get_embedding\(edge_index\)"),
        (Table(199), {}, "199 nodes"),
        (Pair(), {}, r"one \[users \+ items, width\] tensor \(got tuple\)"),
        (Misspelt(), {}, r"got \['rate'\]"),
        (Table(), {"recipe": "fast"}, "'auto' or 'paper'"),
        (Table(), {"loss": "bpr"}, "'loss' must be a function"),
        (Table(), {"loss": lambda model, *_: model.table.sum(1)}, r"one number \(got \[200\]\)"),
        (Table(), {"num_negatives": 0}, "at least 1"),
        (Table(), {"optimizer": "adam"}, "torch optimiser"),
        (Table(), {"optimizer": torch.optim.Adam, "lr": 0.1}, "leave 'lr' out"),
        (Table(), {"optimizer": torch.optim.Adam(Table().parameters())}, "none of this model's"),
    ],
)
def test_bad_input_changes_nothing(model, options, message):
    before = [parameter.clone() for parameter in model.parameters()]
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, TRAIN, progress=False, **options)
    assert_close(list(model.parameters()), before)
    assert not hasattr(model, "fitted_on")


class Hinge(torch.nn.Module):
    def __init__(self, margin):
        super().__init__()
        self.margin, self.scale = margin, torch.nn.Parameter(torch.ones(()))

    def forward(self, model, edge_index, batch):
        return hinge(model, edge_index, batch, self.margin * self.scale)


def test_a_checkpoint_holds_and_compares_numpys_numbers(tmp_path):
    def run(epochs, rate, margin):
        options = {"optimizer": partial(torch.optim.Adam, lr=rate), "loss": Hinge(margin)}
        return fit(Table(), TRAIN, epochs, checkpoint=tmp_path / "run.pt", **options, **OPTIONS)

    first, second = np.logspace(-2, -1, 2)
    run(1, first, first)
    assert len(run(2, first, first)) == 2
    with pytest.raises(ValueError, match="another loss and optimizer"):
        run(2, second, second)


def test_the_parameters_of_a_loss_resume_too(tmp_path):
    def run(epochs, **options):
        torch.manual_seed(0)
        model, loss = Table(), Hinge(1.0)
        optimizer = torch.optim.Adam([model.table, loss.scale], 0.05)
        fit(model, TRAIN, epochs, loss=loss, optimizer=optimizer, **options, **OPTIONS)
        return model.table, loss.scale

    run(1, checkpoint=tmp_path / "run.pt")
    assert_close(run(2, checkpoint=tmp_path / "run.pt"), run(2), rtol=0, atol=0)


def test_a_schedule_that_steps_with_the_optimizer_is_kept():
    optimizer = torch.optim.SGD((model := Table()).parameters(), 0.4)

    def halve(*_):
        optimizer.param_groups[0]["lr"] /= 2

    optimizer.register_step_post_hook(halve)
    history = fit(model, TRAIN, 3, len(TRAIN), optimizer=optimizer, progress=False)
    assert [record["lr"] for record in history] == [0.4, 0.2, 0.1]


def test_a_callback_sees_what_the_model_was_fitted_on():
    model, snapshots = Table(), []
    fit(model, TRAIN, 1, callback=lambda _: snapshots.append(copy.deepcopy(model)), **OPTIONS)
    with pytest.raises(ValueError, match="held-out pairs"):
        evaluate(snapshots[0], *TRAIN.split_by_user(0.2))


def test_a_compiled_model_trains_and_grows_like_a_plain_one():
    plain = LightGCN(200, 4, 1)
    compiled = torch.compile(inner := copy.deepcopy(plain), backend="eager")
    for model in plain, compiled:
        fit(model, TRAIN, 2, progress=False)
        warm_start(model, TRAIN.append(torch.tensor([[120], [0]])))
    assert_close(inner.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert inner.num_nodes == 201


def test_a_modules_other_methods_mean_nothing():
    class Scoring(Table):
        def score_pairs(self, users, items):
            return (self.table[users] * self.table[items]).sum(1)

    assert len(fit(Scoring(), TRAIN, 1, valid=VALID, **OPTIONS)) == 1


def test_a_checkpoint_knows_the_rate_of_each_group(tmp_path):
    def created(rate):
        model = Table()
        return model, torch.optim.SGD([{"params": model.parameters(), "lr": rate}])

    def run(model, optimizer, epochs):
        def halve(record):
            optimizer.param_groups[0]["lr"] /= 2

        options = {"optimizer": optimizer, "callback": halve, "checkpoint": tmp_path / "run.pt"}
        return [record["lr"] for record in fit(model, TRAIN, epochs, **options, **OPTIONS)]

    first = created(0.4)
    run(*first, 1)
    with pytest.raises(ValueError, match="another optimizer"):
        run(*created(0.3), 2)
    assert run(*first, 2) == [0.4, 0.2]
    assert run(*created(0.4), 3) == [0.4, 0.2, 0.1]


def test_each_call_draws_new_batches_unless_it_is_given_a_seed():
    def first_users(model, **options):
        drawn = []

        def loss(model, edge_index, batch):
            drawn.append(batch.users.tolist())
            return triple_loss(model, edge_index, *batch, l2=0)

        fit(model, TRAIN, 1, loss=loss, **OPTIONS, **options)
        return tuple(drawn[0])

    model = LightGCN(200, 4, 1)
    batches = [first_users(model) for _ in range(3)]
    assert len(set(batches)) == 3
    assert first_users(model, seed=0) == first_users(Table()) == batches[0]
    model.reset_parameters()
    assert [first_users(model) for _ in range(3)] == batches
    model.reset_parameters()
    assert [first_users(model, seed=seed) for seed in (1, 0, None)][-1] == batches[2]


def test_the_fit_after_a_resumed_one_is_that_after_an_uninterrupted_one(tmp_path):
    whole, resumed = LightGCN(200, 4, 1), LightGCN(200, 4, 1)
    fit(whole, TRAIN, 1, **OPTIONS)
    for model in whole, resumed:
        fit(model, TRAIN, 1, checkpoint=tmp_path / "second.pt", **OPTIONS)
        fit(model, TRAIN, 1, **OPTIONS)
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
