"""Adding pairs, users and items to interactions, with the old numbering kept."""

import numpy as np
import torch
from torch import Tensor

from pyg_spectral._checks import check_range, inferred_count
from pyg_spectral.recommend.data.ids import Ids
from pyg_spectral.recommend.data.interactions import Interactions, as_interactions
from pyg_spectral.recommend.data.matching import indices_in


def appended(old: Interactions, new: Interactions | Tensor) -> Interactions:
    """`Interactions.append`, which documents it."""
    holds_indices, new = not isinstance(new, Interactions), as_interactions(new)
    sides = zip((old.user_ids, old.item_ids), (new.user_ids, new.item_ids), new.pairs, strict=True)
    rows, all_ids = [], []
    for known, own, row in sides:
        if holds_indices and known.is_named:
            check_range(row, len(known), "new", f"{known.role}s, and a further one needs a raw id")
            ids = known
        else:
            ids, places = _extended(known, own)
            row = places[row]
        rows.append(row)
        all_ids.append(ids)
    pairs = torch.cat([old.pairs, torch.stack(rows)], dim=1)
    return Interactions(pairs, None, None, all_ids[0], all_ids[1], _times(old, new))


def _extended(known: Ids, own: Ids) -> tuple[Ids, Tensor]:
    """Return the known ids followed by the new ones, and the place of each of `own` in those."""
    role = known.role
    if known.is_named and not own.is_named:
        raise ValueError(
            f"The new pairs have no {role} ids, so their numbers could be ids like {known} or "
            "indices into those. Use Interactions.from_ids for ids, or pass 'pairs' for indices"
        )
    if known.is_named:
        places = indices_in(known, own)
        fresh = own.at((places >= len(known)).nonzero().flatten().tolist())
        if not fresh:
            return known, places
        ids = Ids.unchecked([*known, *fresh], role)
        ids.were_indices = known.were_indices
        return ids, places
    if not own.is_named:
        return Ids(max(len(known), len(own)), role), torch.arange(len(own), device="cpu")
    if strangers := [value for value in own if not (type(value) is int and 0 <= value < 2**31)]:
        raise ValueError(
            f"The old {role}s have no raw ids, only indices, and {strangers[0]!r} is no index. "
            f"Give the old Interactions '{role}_ids' first"
        )
    places = torch.tensor(list(own), dtype=torch.long, device="cpu")  # Each index is its own id.
    return Ids(max(len(known), inferred_count(places, f"num_{role}s")), role), places


def _times(old: Interactions, new: Interactions) -> np.ndarray | None:
    parts = [data for data in (old, new) if len(data) > 0] or [old]
    times = [data.time for data in parts if data.time is not None]
    if 0 < len(times) < len(parts):
        raise ValueError(
            f"Only the {'new' if old.time is None else 'old'} pairs have times. Read both with "
            "'time', or both without"
        )
    if not times:
        return None
    # Pickles of 0.2.0 do not say whether their times are dates, but only int64 can be.
    kinds = {data.has_dates for data in parts} | {False for own in times if own.dtype != np.int64}
    if {True, False} <= kinds:
        raise ValueError(
            f"The {'old' if old.has_dates else 'new'} pairs' times are dates, and the others' are "
            "numbers of an unknown unit. Give both dates, or both numbers"
        )
    return np.concatenate(times).view("datetime64[us]") if True in kinds else np.concatenate(times)
