"""Telling a table's header from its data."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from pyg_spectral.recommend.columns import fold

Row: TypeAlias = Sequence[str | None]

_TOP = 20  # rows among which a header may stand, below titles
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eTZ]*|n/?a|nan|null|none|-?inf|[-?]", re.IGNORECASE)
_SUFFIX = r"[-_ ]?(id|no|name|title)?"
_NAMES = {
    "user": re.compile(rf"(user|customer|member|visitor|reviewer){_SUFFIX}|u_?id", re.IGNORECASE),
    "item": re.compile(
        rf"(item|product|movie|book|song|track|artist|game|article){_SUFFIX}"
        r"|i_?id|title|sku|isbn|asin",
        re.IGNORECASE,
    ),
}


def find_header(rows: Sequence[Row], wanted: Mapping[str, str | int], header: bool | None) -> int:
    """Return the header's place among a table's first rows, or -1. Rows above it are titles."""
    if header is False:
        return -1
    filled = [i for i, row in enumerate(rows) if len(_cells(row)) > 1][:_TOP]
    names = {fold(column) for column in wanted.values() if isinstance(column, str)}
    if names:  # If no row has them all, the nearest one makes the best error message.
        place = max(filled, key=lambda i: len(names & {*map(fold, _cells(rows[i]))}), default=0)
    else:
        place = _by_content(rows, filled, [int(wanted["user"]), int(wanted["item"])], header)
    for row in rows[: max(place, 0)]:
        if len(_cells(row)) >= len(_cells(rows[place])) and _has_value(row):
            raise ValueError(
                f"{_cells(row)} looks like data, but stands above the header. Move it, or pass "
                "'skip'"
            )
    if place >= 0 and (wanted["user"], wanted["item"]) == (0, 1):
        _check_default_columns(rows[place])
    return place


def _by_content(rows: Sequence[Row], filled: list[int], ids: list[int], header: bool | None) -> int:
    if filled and 0 in ids and rows[filled[0]][0] is None and _counts_rows(rows[filled[0] + 1 :]):
        raise ValueError(
            "the first column has no name, and looks like a data frame's index. Pass 'user' and "
            f"'item' from {_cells(rows[filled[0]])}"
        )
    filled = [i for i in filled if all(c < len(rows[i]) and rows[i][c] for c in ids)]
    if not filled:
        return -1
    first = rows[filled[0]]

    def is_unique(i: int) -> bool:
        return not any(row[c] == rows[i][c] for row in rows if row != rows[i] for c in ids)

    for i in filled:
        if all(any(map(name.fullmatch, _cells(rows[i]))) for name in _NAMES.values()) and is_unique(
            i
        ):
            return i
    has_text_ids = len(filled) > 1 and not any(
        _has_value([rows[i][c]]) for i in filled[1:] for c in ids
    )
    if has_text_ids and _cells(first) == [str(c) for c in range(len(_cells(first)))]:
        return filled[0]  # a data frame's unnamed columns
    labels = [rows[i] for i in filled if is_label_row(rows, i) and is_unique(i)]
    if set(map(tuple, labels)) == {tuple(first)} or (header and (first in labels or not labels)):
        return filled[0]
    if not labels and (_has_value(first) or not is_unique(filled[0])):
        return -1
    raise ValueError(
        f"{_cells(labels[-1] if labels else first)} could be column names or data. Name the "
        "columns in "
        "'user' and 'item', or pass header=True or header=False, with 'skip' for any lines above"
    )


def _check_default_columns(header: Row) -> None:
    for (side, name), cell in zip(_NAMES.items(), header, strict=False):
        others = [other for other in _cells(header) if name.fullmatch(other)]
        if others and not name.fullmatch(cell or ""):
            raise ValueError(
                f"the {side} column would be {cell!r}, though there is {others[0]!r}. Pass 'user' "
                f"and 'item' by name, from {_cells(header)}"
            )


def _cells(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def is_label_row(rows: Sequence[Row], place: int) -> bool:
    """Tell whether a row has only words, some of them over a column of numbers or dates."""
    below = rows[place + 1 :]
    return not _has_value(rows[place]) and any(
        cell and 2 * sum(bool(_VALUE.fullmatch(row[c] or "")) for row in below) > len(below)
        for c, cell in enumerate(rows[place])
    )


def _counts_rows(rows: Sequence[Row]) -> bool:
    first = [row[0] or "" for row in rows if any(row)]
    return all(cell.isdecimal() for cell in first) and len(set(first)) == len(first)


def _has_value(row: Row) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in row if cell)
