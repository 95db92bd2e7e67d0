"""Whether delimited text has a header. Where the rows leave that open, the caller is asked."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from pyg_spectral.recommend.data.cells import BLANK_WORDS
from pyg_spectral.recommend.data.columns import DEFAULT_POSITIONS, USUAL_NAMES, Wanted, fold

Row: TypeAlias = Sequence[str]

_TOP = 20  # rows among which a header may stand, below titles
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eTZ]*")


def known_header(rows: Sequence[Row], wanted: Wanted) -> int | None:
    """Return the first row with the caller's names, or without any, with usual ones."""
    names = {fold(column) for column in wanted.values() if isinstance(column, str)}
    for index, row in enumerate(rows[:_TOP]):
        if names:
            is_header = len(row) > 1 and names <= {*map(fold, row)}
        else:
            is_header = all(any(map(usual.fullmatch, row)) for usual in USUAL_NAMES.values())
        if is_header:
            return index
    return None


def find_header(rows: Sequence[Row], wanted: Wanted, header: bool | None) -> int | None:
    """Return the header's index among a table's first rows. Rows above it are titles."""
    has_names = any(isinstance(column, str) for column in wanted.values())
    if header is False:
        if has_names:
            raise ValueError("Without a header, pass the columns as positions")
        return None
    index = known_header(rows, wanted)
    if index is None and has_names:  # The widest row's names make the best error message.
        return max(range(len(rows[:_TOP])), key=lambda i: len(_filled(rows[i])))
    if index is None and not header:
        _check_all_are_data(rows, wanted)
        return None
    if index is None:
        index = next((i for i, row in enumerate(rows) if len(_filled(row)) > 1), 0)
    for row in rows[:index]:
        if len(_filled(row)) >= len(_filled(rows[index])):
            raise ValueError(
                f"{_filled(row)} could be data, but is above the header. Move it, or pass 'skip'"
            )
    return index


def check_first_data_row(rows: Sequence[Row], id_columns: Sequence[int]) -> None:
    """Refuse a row of units or further names under the header."""
    if rows and all(_cells(rows[0], id_columns)) and _could_be_labels(rows[0], rows, id_columns):
        raise ValueError(
            f"{_filled(rows[0])} could be a second header or data. Pass header=False and "
            "positions, with 'skip' for the lines above the data"
        )


def _check_all_are_data(rows: Sequence[Row], wanted: Wanted) -> None:
    """The first row must show that it is data: by a number, or by an id that another row has."""
    columns = [
        default if (given := wanted[role]) is None else int(given)
        for role, default in DEFAULT_POSITIONS.items()
    ]
    first_cells = [row[0] for row in rows[1:]]
    if 0 in columns and not rows[0][0] and all(rows[0][1:]) and _are_row_numbers(first_cells):
        raise ValueError(
            "The first column has no name, like a data frame's index. Pass 'user' and 'item' by "
            f"name, from {_filled(rows[0])}"
        )
    whole = [row for row in rows if all(_cells(row, columns))]
    doubtful = [row for row in whole[:_TOP] if _could_be_labels(row, whole, columns)]
    if whole and not _shares_an_id(first := whole[0], whole, columns):
        counts_columns = list(first) == [str(column) for column in range(len(first))]
        has_text_ids = not all(_is_value(cell) for row in whole for cell in _cells(row, columns))
        if not any(map(_is_value, first)) or (counts_columns and (has_text_ids or len(first) > 2)):
            doubtful.append(first)
    if doubtful:
        raise ValueError(
            f"{_filled(doubtful[0])} could be column names or data. Name the columns in 'user' and "
            "'item', or pass header=True or header=False, with 'skip' for any lines above"
        )


def _could_be_labels(row: Row, rows: Sequence[Row], id_columns: Sequence[int]) -> bool:
    """Tell whether a row's ids are words of its own, and it has a word where most have numbers."""
    if any(map(_is_value, _cells(row, id_columns))) or _shares_an_id(row, rows, id_columns):
        return False
    others = [other for other in rows if other != row]
    return any(
        2 * sum(_is_value(_cells(other, [column])[0]) for other in others) > len(others)
        for column, cell in enumerate(row)
        if cell and not _is_value(cell)
    )


def _shares_an_id(row: Row, rows: Sequence[Row], id_columns: Sequence[int]) -> bool:
    return any(
        _cells(other, [column]) == [row[column]]
        for other in rows
        if other != row
        for column in id_columns
    )


def _are_row_numbers(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _is_value(cell: str) -> bool:
    return cell in BLANK_WORDS or _NUMBER_OR_DATE.fullmatch(cell) is not None


def _cells(row: Row, columns: Sequence[int]) -> list[str]:
    return [row[column] if 0 <= column < len(row) else "" for column in columns]


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]
