"""Finding a table's columns, and reading its times."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pyg_spectral.graph.checks import check_count
from pyg_spectral.recommend.ids import is_blank


def wanted_columns(
    user: str | int, item: str | int, time: str | int | None
) -> dict[str, str | int]:
    return {"user": user, "item": item} | ({} if time is None else {"time": time})


def find_columns(names: Sequence[Any], wanted: Mapping[str, str | int]) -> list[int]:
    """Return the places of columns that arguments give by position, or by name in any case."""
    places = []
    for argument, column in wanted.items():
        if not isinstance(column, str):
            places.append(check_count(column, argument, most=len(names) - 1))
            continue
        found = [i for i, name in enumerate(names) if fold(name) == fold(column)]
        if len(found) > 1:
            found = [i for i in found if names[i] == column] or found
        if len(found) != 1:
            problem = "Several columns are" if found else "No column is"
            raise ValueError(
                f"{problem} called {column!r}. Pass '{argument}' as a position, or as one of "
                f"{list(names)}"
            )
        places += found
    if len(set(places)) < len(places):
        raise ValueError(f"Each of {dict(wanted)} must be another column")
    return places


def fold(name: Any) -> str:
    return str(name).strip().casefold()


def as_times(column: Any, count: int, kept: np.ndarray | None = None) -> np.ndarray:
    """Return the kept rows' numbers, or their dates as microseconds since 1970."""
    times = np.asarray(column.detach().cpu() if isinstance(column, Tensor) else column)
    if times.shape != (count,):
        raise ValueError(f"'time' must hold one value for each of the {count} rows")
    times = times if kept is None else times[kept]
    if times.dtype == object:
        times = np.array([_number(value) for value in times])
    if times.dtype.kind not in "iufM":
        raise ValueError(f"'time' must hold numbers or dates (got {times[0]!r}); convert it first")
    if np.isnan(times).any():
        raise ValueError(f"{np.isnan(times).sum():,} pairs have no time")
    return times.astype("datetime64[us]").view(np.int64) if times.dtype.kind == "M" else times


def _number(value: Any) -> Any:
    if is_blank(value):
        return np.nan
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value, "us").view(np.int64) if isinstance(value, datetime.date) else value
