"""Whether delimited text has a header. Where the rows leave that open, the caller is asked."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from pyg_spectral.recommend.data.cells import BLANK_WORDS
from pyg_spectral.recommend.data.columns import USUAL_NAMES, Wanted, find_columns, fold

Row: TypeAlias = list[str]

_NUMBER = re.compile(r"-?\d+(\.\d*)?")


def find_header(rows: Sequence[Row], wanted: Wanted, header: bool | None) -> int | None:
    """Return the header's index among a table's first rows. Rows above it are titles."""
    names = {fold(column) for column in wanted.values() if isinstance(column, str)}
    if names and header is False:
        raise ValueError("Without a header, pass the columns as positions")
    if header is False:
        return None
    fullest = max(range(len(rows)), key=lambda i: len(_filled(rows[i])))
    if names:
        found = [i for i, row in enumerate(rows) if len(row) > 1 and names <= {*map(fold, row)}]
        if not found:
            return fullest  # Its names make the best error message.
    else:
        width = len(rows[fullest])
        positions = find_columns(range(width), wanted)
        found = [i for i, row in enumerate(rows) if _has_usual_names(row, positions)]
        if not (found or header):
            if len(rows[0]) == width:  # Otherwise the parser names the uneven row.
                _check_is_data(rows, wanted, positions)
            return None
        found = found or [i for i, row in enumerate(rows) if len(_filled(row)) > 1] or [0]
    index = found[0]
    for row in rows[:index]:
        if len(_filled(row)) >= len(_filled(rows[index])):
            raise ValueError(
                f"{_filled(row)} could be data, but is above the header. Move it, or pass 'skip' "
                "or header=False"
            )
    return index


def check_no_second_header(rows: Sequence[Row], positions: dict[str, int]) -> None:
    """Refuse a first row of data that has words over a column of numbers, as units would."""
    if len(rows) < 2 or not all(_ids(rows[0], positions)) or _is_data(rows, positions):
        return
    for first, *others in zip(*rows, strict=True):
        is_word = any(map(str.isalpha, first)) and first not in BLANK_WORDS
        if is_word and all(map(_NUMBER.fullmatch, others)):
            raise ValueError(
                f"{_filled(rows[0])} could be a second header or data. Pass header=False and "
                "positions, with 'skip' for the lines above the data"
            )


def _check_is_data(rows: Sequence[Row], wanted: Wanted, positions: dict[str, int]) -> None:
    counts_columns = rows[0] == [*map(str, range(len(rows[0])))]  # as pandas names unnamed ones
    if counts_columns or not _is_data(rows, positions):
        if any(map(USUAL_NAMES["user"].fullmatch, rows[0])):
            find_columns(rows[0], wanted, header=True)  # Misplaced names get a more exact error.
        raise ValueError(
            f"{_filled(rows[0])} could be column names or data. Name the columns in 'user' and "
            "'item', or pass header=True or header=False, with 'skip' for any lines above"
        )


def _is_data(rows: Sequence[Row], positions: dict[str, int]) -> bool:
    """Tell whether the first row's ids are both numbers, or another row has one of them."""
    (user, item), *others = (_ids(row, positions) for row in rows)
    recurs = any((user == other[0]) != (item == other[1]) for other in others)
    return bool(user and item) and (recurs or all(map(_NUMBER.fullmatch, (user, item))))


def _has_usual_names(row: Row, positions: dict[str, int]) -> bool:
    return all(map(re.fullmatch, USUAL_NAMES.values(), _ids(row, positions)))


def _ids(row: Row, positions: dict[str, int]) -> list[str]:
    return [row[positions[role]] if positions[role] < len(row) else "" for role in USUAL_NAMES]


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]
