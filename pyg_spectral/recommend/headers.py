"""Telling a table's header from its data."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from pyg_spectral.recommend.columns import fold

Row: TypeAlias = Sequence[str | None]

_TOP = 20  # rows among which a header may stand, below titles
_VALUE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eTZ]*|n/?a|nan|null|none|-?inf|[-?]", re.IGNORECASE)
_ID_NAME = re.compile(
    r"(user|customer|member|visitor|reviewer|session|item|product|movie|book|song|track|artist|game"
    r"|article|[ui](?=[-_ ]?id))[-_ ]?(id|name|title)?|title|sku|isbn|asin",
    re.IGNORECASE,
)


def find_header(rows: Sequence[Row], wanted: Mapping[str, str | int], header: bool | None) -> int:
    """Return the header's place among a table's first rows, or -1. Rows above it are titles."""
    if header is False:
        return -1
    filled = [i for i, row in enumerate(rows) if sum(cell is not None for cell in row) > 1][:_TOP]
    names = {fold(column) for column in wanted.values() if isinstance(column, str)}
    if names:  # If no row has them all, the nearest one makes the best error message.
        return max(filled, key=lambda i: len(names & {fold(c) for c in rows[i] if c}), default=0)
    ids = [int(wanted["user"]), int(wanted["item"])]
    if filled and 0 in ids and rows[filled[0]][0] is None and _counts_rows(rows[filled[0] + 1 :]):
        raise ValueError(
            "the first column has no name, and looks like a data frame's index. Pass 'user' and "
            f"'item' from {[cell for cell in rows[filled[0]] if cell]}"
        )
    filled = [i for i in filled if all(c < len(rows[i]) and rows[i][c] for c in ids)]
    if not filled:
        return -1

    def is_unique(i: int) -> bool:
        return not any(row[c] == rows[i][c] for row in rows if row != rows[i] for c in ids)

    for i in filled:
        if all(_ID_NAME.fullmatch(rows[i][c] or "") for c in ids) and is_unique(i):
            return i
    labels = [i for i in filled if is_label_row(rows, i) and is_unique(i)]
    if {tuple(rows[i]) for i in labels} == {tuple(rows[filled[0]])} or (header and not labels):
        return filled[0]
    if not labels and (_has_value(rows[filled[0]]) or not is_unique(filled[0])):
        return -1
    doubtful = [cell for cell in rows[(labels or filled)[-1 if labels else 0]] if cell]
    raise ValueError(
        f"{doubtful} could be column names or data. Name the columns in 'user' and 'item', or pass "
        "header=True or header=False, with 'skip' for any lines above"
    )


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
