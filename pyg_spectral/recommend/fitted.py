"""What a model was fitted on, so that it is never used with other ids or tested on those pairs."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from pyg_spectral.recommend.data.ids import Ids
from pyg_spectral.recommend.data.interactions import Interactions
from pyg_spectral.recommend.data.matching import count_among, indices_in

_SAMPLED_ROWS = 64


@dataclasses.dataclass(frozen=True)
class FitRecord:
    """The pairs that `fit` trained on, and some of the weights that it left.

    Other weights, as after `reset_parameters` or another run's `load_state_dict`, void the record.
    """

    data: Interactions
    sample: Tensor


def record_fit(model: Any, train: Interactions, earlier: Interactions | None) -> None:
    """Note on a model that it was trained on `train`, after the `earlier` pairs."""
    if earlier is not None and earlier is not train:
        users, items = (
            own if own.is_named else old
            for own, old in ((train.user_ids, earlier.user_ids), (train.item_ids, earlier.item_ids))
        )
        train = Interactions(torch.cat([earlier.pairs, train.pairs], 1), None, None, users, items)
    model._fit_record = FitRecord(train, _sample_of_weights(model))


def fitted_data(model: Any) -> Interactions | None:
    """Return the pairs that a model's present weights were fitted on, if that is known."""
    if (record := getattr(model, "_fit_record", None)) is None:
        return getattr(model, "fitted_on", None)
    now, then = _sample_of_weights(model), record.sample.cpu()
    # The tolerance lets a model be cast to half precision.
    is_unchanged = now.shape == then.shape and torch.allclose(now, then, rtol=2**-8, atol=1e-7)
    return record.data if is_unchanged else None


def _sample_of_weights(model: Any) -> Tensor:
    table = model.embedding.weight.detach()
    return table[:: len(table) // _SAMPLED_ROWS + 1].to("cpu", torch.float32, copy=True)


def check_same_ids(fitted: Interactions, data: Interactions, roles: tuple[str, ...]) -> None:
    """Refuse data in which an index means another user or item than it did in fitting."""
    for role in roles:
        known, own = getattr(fitted, f"{role}_ids"), getattr(data, f"{role}_ids")
        if not (len(own) == len(known) and _are_same(known, own, fitted, data)):
            raise ValueError(
                f"The data has other {role}s than the model was fitted on, or numbers them "
                f"otherwise: {own} against {known}. Pass data with the model's ids, such as a "
                "split of the same Interactions, or fit a new model"
            )


def _are_same(known: Ids, own: Ids, fitted: Interactions, data: Interactions) -> bool:
    if known.is_named != own.is_named and _one_holds_the_other(fitted, data):
        return True  # One of them is the other's bare pairs.
    return torch.equal(indices_in(known, own), torch.arange(len(own)))


def _one_holds_the_other(first: Interactions, second: Interactions) -> bool:
    return count_among(first.pairs, second.pairs) == min(len(first), len(second))


def check_no_leak(fitted: Interactions, train: Interactions, held_out: Tensor, name: str) -> None:
    """Refuse held-out pairs, in `train`'s numbering, that a model saw though `train` lacks them."""
    if fitted is train:
        return
    # Only a graph filter may have been fitted on other users than `train` has.
    is_bare = fitted.user_ids.is_named != train.user_ids.is_named
    users = fitted.pairs[0]
    if not (is_bare and _one_holds_the_other(fitted, train)):
        users = indices_in(train.user_ids, fitted.user_ids)[users]
    seen = torch.stack([users, fitted.pairs[1]])[:, users < train.num_users]
    leaked = count_among(held_out, torch.cat([seen, train.pairs], 1))
    if (leaked := leaked - count_among(held_out, train.pairs)) > 0:
        raise ValueError(
            f"The model was fitted on {leaked:,} of the held-out pairs in '{name}'. Fit a new one "
            "on 'train' alone"
        )
