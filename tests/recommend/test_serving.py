import math

import pytest
import torch
import torch.nn.functional as F

from pyg_spectral.nn import NGCF, LightGCN
from pyg_spectral.recommend import GraphFilterCF, Interactions, Recommender, evaluate, fit
from tests.reference import UI_PAIRS, clustered, ui_model

DATA = Interactions(
    clustered().pairs, user_ids=map(str, range(120)), item_ids=[f"i{i:02}" for i in range(80)]
)


@pytest.fixture(scope="module", params=[LightGCN, NGCF, GraphFilterCF])
def model(request):
    if request.param is GraphFilterCF:
        return GraphFilterCF.chebycf(rank=4).fit(DATA)
    torch.manual_seed(0)
    model = request.param(200, 16, 2)
    fit(model, DATA, 15, 256, 0.02, progress=False)
    return model


def group(item):
    return int(item[1:]) % 4


def test_metrics_by_their_definitions():
    model, (train, test) = LightGCN(200, 8, 1), clustered().split_randomly(0.15)
    table = model.get_embedding(train.to_data().edge_index).detach()
    scores = table[:120] @ table[120:].t()
    scores[tuple(train.pairs)] = -torch.inf
    for batch_size in (7, 60, 120):
        result = evaluate(model, train, test, [3, 20], batch_size)
        for k in (3, 20):
            rows = []
            for user in test.pairs[0].unique():
                truth = set(test.pairs[1, test.pairs[0] == user].tolist())
                ranks = [
                    r for r, i in enumerate(scores[user].topk(k).indices.tolist(), 1) if i in truth
                ]
                ideal = sum(1 / math.log2(r + 1) for r in range(1, min(k, len(truth)) + 1))
                rows.append(
                    {
                        "recall": len(ranks) / len(truth),
                        "ndcg": sum(1 / math.log2(r + 1) for r in ranks) / ideal,
                        "precision": len(ranks) / k,
                        "hit_rate": bool(ranks),
                        "map": sum(n / r for n, r in enumerate(ranks, 1)) / min(k, len(truth)),
                        "mrr": 1 / ranks[0] if ranks else 0,
                    }
                )
            for name in rows[0]:
                assert result[f"{name}@{k}"] == pytest.approx(
                    sum(row[name] for row in rows) / len(rows), abs=1e-6
                )


def test_padding_is_no_hit():
    result = evaluate(ui_model(), UI_PAIRS, torch.tensor([[0, 1], [2, 0]]), k=3)
    assert (result["recall@3"], result["precision@3"]) == pytest.approx((1, 1 / 3))


def test_separately_read_data_is_matched_by_raw_id():
    train = Interactions(UI_PAIRS, user_ids=["a", "b"], item_ids=["x", "y", "z"])
    test = Interactions.from_ids(["b", "b", "stranger"], ["x", "new", "x"])
    result = evaluate(ui_model(), train, test)
    assert (result["recall@20"], result["num_cold_users"]) == (0.75, 1)


def test_recommendations_by_raw_id():
    recommender = Recommender(
        ui_model(), Interactions(UI_PAIRS, user_ids=["a", "b"], item_ids=["x", "y", "z"])
    )
    assert recommender.recommend("a") == [("z", pytest.approx(3.0178 * 0.8536, abs=1e-3))]
    assert [item for item, _ in recommender.recommend("a", 2, exclude_seen=False)] == ["x", "y"]
    assert (
        recommender.recommend("a", candidates=["x"])
        == recommender.recommend("b", candidates=[])
        == []
    )
    assert [ranked[0][0] for ranked in recommender.recommend_many(["b", "a", "b"])] == [
        "x",
        "z",
        "x",
    ]


def test_new_users_and_similar_items(model):
    recommender, history = Recommender(model, DATA), ["i01", "i05", "i09"]
    for ranked in (
        recommender.recommend_for_new_user(history, 5),
        recommender.similar_items("i01", 5),
    ):
        assert [group(item) for item, _ in ranked] == [1] * 5
        assert "i01" not in dict(ranked)
    assert not set(history) & set(dict(recommender.recommend_for_new_user(history, 999)))


def test_similarity_is_the_cosine():
    model = LightGCN(200, 8, 2)
    recommender, table = Recommender(model, DATA), model.get_embedding(DATA.to_data().edge_index)
    cosine = F.cosine_similarity(table[121], table[122], dim=0).item()
    assert recommender.similar_items("i01", candidates=["i02"]) == [
        ("i02", pytest.approx(cosine, abs=1e-5))
    ]


def test_unknown_ids(model):
    recommender = Recommender(model, DATA)
    with pytest.raises(KeyError, match="ids are text, so pass '7'"):
        recommender.recommend(7)
    with pytest.raises(KeyError, match="Unknown item 'nope'"):
        recommender.recommend("7", candidates=["nope"])
    with pytest.raises(TypeError, match="list of item ids"):
        recommender.recommend_for_new_user("i01")
    with pytest.raises(KeyError, match="Unknown user -1"):
        Recommender(ui_model(), UI_PAIRS).recommend(-1)


def test_one_file_holds_it_all(model, tmp_path):
    recommender, path = Recommender(model, DATA), tmp_path / "new folder" / "model.pt"
    recommender.save(path)
    loaded = Recommender.load(path)
    assert loaded.recommend_many(DATA.user_ids) == recommender.recommend_many(DATA.user_ids)
    assert loaded.recommend_for_new_user(["i03"]) == recommender.recommend_for_new_user(["i03"])
    assert torch.serialization.get_unsafe_globals_in_checkpoint(path) == []
    torch.save({"weights": torch.ones(1)}, path)
    with pytest.raises(ValueError, match="not a recommender"):
        Recommender.load(path)


def test_held_out_pairs_that_cannot_be_recommended():
    with pytest.raises(ValueError, match="4 are training pairs too"):
        evaluate(ui_model(), UI_PAIRS, UI_PAIRS)
    result = evaluate(ui_model(), UI_PAIRS, torch.tensor([[0, 0, 1], [1, 2, 1]]))
    assert (result["recall@20"], result["num_known_pairs"]) == (1, 2)
