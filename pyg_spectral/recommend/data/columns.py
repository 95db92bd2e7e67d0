"""Which of a table's columns hold the users, items, times and ratings."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from pyg_spectral._checks import check_count

Column: TypeAlias = str | int | None  # a name, a position, or left to the default
Wanted: TypeAlias = dict[str, Column]  # by role: "user", "item", and perhaps "time" and "rating"

_DEFAULT_POSITIONS = {"user": 0, "item": 1}
_SUFFIX = r"s?[-_ .]?(id|idx|no|name|title|code)?"
USUAL_NAMES = {
    "user": re.compile(rf"(user|customer|member|visitor|reviewer){_SUFFIX}|u_?id", re.IGNORECASE),
    "item": re.compile(
        rf"(item|product|movie|book|song|track|artist|game|article|business){_SUFFIX}"
        r"|i_?id|title|sku|isbn|(parent_)?asin|stock[_ ]?code",
        re.IGNORECASE,
    ),
}
_NO_NAME = re.compile(r"(column_?|col|_c|f)?\d+")  # how libraries label columns without names
_FRAME_INDEX = re.compile(r"(Unnamed: 0)?")


def wanted_columns(user: Column, item: Column, time: Column, rating: Column) -> Wanted:
    optional = {"time": time, "rating": rating}
    return {"user": user, "item": item} | {k: v for k, v in optional.items() if v is not None}


def find_columns(
    names: Sequence[Any], wanted: Wanted, header: bool | None = None
) -> dict[str, int]:
    """Return each wanted column's position.

    A default position must have a usual name, or none, unless the caller passed `header=True`.
    """
    names = [str(name) for name in names]
    if len(names) < 2:
        raise ValueError(f"A table needs a column of users and one of items (got {names})")
    positions = {}
    for role, column in wanted.items():
        if isinstance(column, str):
            positions[role] = _named(names, role, column)
            continue
        default = _DEFAULT_POSITIONS.get(role, -1)
        position = check_count(default if column is None else column, role, most=len(names) - 1)
        if position == default:
            _check_default(names, role, is_confirmed=column is not None or bool(header))
        positions[role] = position
    if len(set(positions.values())) < len(positions):
        raise ValueError(f"Each of {positions} must be another column")
    return positions


def fold(name: str) -> str:
    return name.strip().casefold()


def _named(names: list[str], role: str, name: str) -> int:
    found = [i for i, other in enumerate(names) if fold(other) == fold(name)]
    if len(found) > 1:
        found = [i for i in found if names[i] == name] or found
    if len(found) != 1:
        problem = "Several columns are" if found else "No column is"
        raise ValueError(
            f"{problem} called {name!r}. Pass '{role}' as a position, or as one of {names}"
        )
    return found[0]


def _check_default(names: list[str], role: str, is_confirmed: bool) -> None:
    name = names[_DEFAULT_POSITIONS[role]].strip()
    usual = [other.strip() for other in names if USUAL_NAMES[role].fullmatch(other.strip())]
    if name in usual:
        return
    if _FRAME_INDEX.fullmatch(name):
        doubt = "has no name, like a data frame's index"
    elif usual:
        doubt = f"would be {name!r}, though there is {usual[0]!r}"
    elif is_confirmed or all(map(_NO_NAME.fullmatch, names)):
        return
    else:
        doubt = f"would be {name!r}, which is no usual name for {role}s"
    raise ValueError(f"The {role} column {doubt}. Pass 'user' and 'item' by name, from {names}")
