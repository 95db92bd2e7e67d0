"""Delimited text as columns, without losing or inventing a row.

Arrow parses the text. It knows no titles, takes separators of one byte only, and passes over
misplaced quotes, so those are settled first. The text begins with a line end, so a line's number
is the count of line ends before it.
"""

import contextlib
import csv
import itertools
import re
import statistics
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyg_spectral.recommend.data.columns import USUAL_NAMES, Wanted, find_columns
from pyg_spectral.recommend.data.headers import Row, check_first_data_row, find_header, known_header

_SAMPLE = 200  # rows that show the separator and the header
_LONGEST_ROW = 1 << 22  # bytes
_SEPARATORS = ",;\t|"
_UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several bytes
_QUOTE_ADVICE = "If quotes are text, pass quote=''; if a backslash escapes them, pass 'escape'"


def read_delimited(
    text: str,
    wanted: Wanted,
    sep: str | None,
    header: bool | None,
    quote: str,
    escape: str | None,
    is_tsv: bool,
) -> dict[str, Any]:
    """Return the wanted columns as text."""
    if len((quote + (escape or quote)).encode()) not in (0, 2):
        raise ValueError("'quote' and 'escape' must each be one ASCII character")
    text, sep = f"\n{text}\n", sep or _find_separator(text, wanted, quote, is_tsv)
    mark = sep if len(sep.encode()) == 1 else _UNIT_SEPARATOR
    filler = rf"[ \t\xa0{re.escape(mark)}]"  # A line of these alone is blank.
    text = re.sub(rf"\n{filler}{filler}*(?=\n)", "\n", text.replace(sep, mark))
    if has_quotes := bool(quote) and quote in text:
        text = _with_standard_quotes(text, mark, quote, escape or quote)
    sample = _first_rows(text, mark, quote)
    rows = list(sample.values())
    if max(map(len, rows), default=0) < 2:
        raise ValueError(f"Splitting at {sep!r} gives one column. Pass another 'sep'")

    index = find_header(rows, wanted, header)
    if index is None:
        names = [str(i) for i in range(statistics.mode(len(row) for row in rows if len(row) > 1))]
        positions = find_columns(names, wanted)
    else:
        names = [name.replace(mark, sep) for name in rows[index]]
        positions = find_columns(names, wanted, header)
        _check_header_is_certain(names, positions, wanted, header)
        below = [row for row in rows[index:] if row != rows[index]]
        check_first_data_row(below, [positions["user"], positions["item"]])

    skip = 0 if index is None else list(sample)[index] + 1
    table = _parse(text, skip, mark, quote if has_quotes else "", len(names), positions)
    if has_quotes and mark != sep:
        table = pa.table({role: pc.replace_substring(table[role], mark, sep) for role in positions})
    columns = _with_encoded_ids(table)
    if index is not None and _has_any(columns["user"], names):
        columns = _with_encoded_ids(_without_repeated_header(table, names, positions))
    if has_quotes:
        _check_single_lines(columns)
    return columns


def _first_rows(text: str, sep: str, quote: str) -> dict[int, Row]:
    """Return the first rows that are not blank, by the number of their last line."""
    lines = (line[0] for line in re.finditer(r".+\n?|\n", text))
    quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=sep, quotechar=quote or None, quoting=quoting)  # type: ignore[arg-type]
    rows = ((reader.line_num - 1, [cell.strip() for cell in row]) for row in reader)
    return dict(itertools.islice((row for row in rows if any(row[1])), _SAMPLE))


def _find_separator(text: str, wanted: Wanted, quote: str, is_tsv: bool) -> str:
    """Return the one separator under which the text is a table."""
    start = "\n".join(line[0] for line in itertools.islice(re.finditer(r".+", text), _SAMPLE))
    tables = {sep: list(_first_rows(start, sep, quote).values()) for sep in _SEPARATORS}
    named = [sep for sep, rows in tables.items() if known_header(rows, wanted) is not None]
    if len(named) == 1:
        return named[0]
    splitting = [
        sep for sep, rows in tables.items() if 2 * sum(len(row) > 1 for row in rows) > len(rows)
    ] or [sep for sep, rows in tables.items() if 2 * sum(len(row) > 1 for row in rows) == len(rows)]
    if is_tsv and "\t" in splitting:
        return "\t"
    even = [sep for sep in splitting if len({len(row) for row in tables[sep]}) == 1] or splitting
    if not even:
        raise ValueError(
            "No comma, semicolon, tab or bar splits its lines. Pass 'sep', such as '::' or ' '"
        )
    sep, *others = even
    # A wrong separator leaves the right one in the first cells.
    others += [
        other
        for other in (*splitting, "::")
        if other != sep and 2 * sum(other in row[0] for row in tables[sep]) > len(tables[sep])
    ]
    if others:
        raise ValueError(f"Its lines split at both {sep!r} and {others[0]!r}. Pass 'sep'")
    return sep


def _with_standard_quotes(text: str, sep: str, quote: str, escape: str) -> str:
    """Return checked text in which a quoted cell starts at its quote, and doubles any others."""
    s, q, e = (f"\\x{ord(character):02x}" for character in (sep, quote, escape))
    spaces = "" if sep == " " else " *"
    if escape != quote or (spaces and re.search(rf" {q}(?<=[{s}\n ] {q})", text)):
        inner = rf"[^{q}]|{q}{q}" if escape == quote else rf"[^{q}{e}]|{e}[\s\S]"

        def rewritten(cell: re.Match) -> str:
            content = re.sub(rf"{e}([{e}{q}])", r"\1", cell[1])
            return quote + content.replace(quote, 2 * quote) + quote

        text = re.sub(rf"(?<=[{s}\n]){spaces}{q}((?:{inner})*+){q}", rewritten, text)
    cell = rf"(?:{q}(?:[^{q}]|{q}{q})*{q}{spaces}|[^{q}{s}\n][^{s}\n]*)?[{s}\n]"
    # Arrow's regular expressions are far faster than Python's, but do not say where they fail.
    if not pc.match_substring_regex(pa.scalar(text, pa.large_string()), rf"^(?:{cell})*$").as_py():
        valid: Any = re.match(rf"(?:{cell})*+", text)
        raise ValueError(
            f"The quote that opens a cell in line {_line_at(text, valid.end())} does not close at "
            f"a cell's end. {_QUOTE_ADVICE}"
        )
    return text


def _check_header_is_certain(
    names: list[str], positions: dict[str, int], wanted: Wanted, header: bool | None
) -> None:
    if header or any(isinstance(column, str) for column in wanted.values()):
        return
    if not all(usual.fullmatch(names[positions[role]]) for role, usual in USUAL_NAMES.items()):
        raise ValueError(f"Pass header=True, or 'user' and 'item' by name, from {names}")


def _parse(
    text: str, skip: int, sep: str, quote: str, width: int, positions: dict[str, int]
) -> pa.Table:
    roles = {position: role for role, position in positions.items()}
    uneven = []

    def read(use_threads: bool, on_uneven_row: Any) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(
                use_threads=use_threads,
                skip_rows=skip,
                block_size=_LONGEST_ROW,
                column_names=[roles.get(i, str(i)) for i in range(width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=sep,
                quote_char=quote or False,
                newlines_in_values=bool(quote),
                invalid_row_handler=on_uneven_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(positions, pa.string()),
                include_columns=list(positions),
            ),
        )

    def refuse(row: Any) -> str:
        uneven.append(row)
        return "error"

    with contextlib.suppress(pa.ArrowInvalid):
        return read(True, None)
    try:
        return read(False, refuse)  # One thread meets the first bad row first.
    except pa.ArrowInvalid:
        if not uneven:
            raise
    row = uneven[0]
    line = _line_at(text, text.find(f"\n{row.text}\n") + 1)
    raise ValueError(
        f"The row {row.text[:80]!r} in line {line} has {row.actual_columns} cells, but the table "
        f"has {width} columns. Complete or remove it, quote text that holds the separator, or pass "
        "'skip' for lines above the table"
    )


def _with_encoded_ids(table: pa.Table) -> dict[str, Any]:
    """Hash the ids once, so that each later check reads only the distinct ones."""
    return {
        role: table[role].dictionary_encode().combine_chunks()
        if role in USUAL_NAMES
        else table[role]
        for role in table.column_names
    }


def _folded(cells: Any) -> Any:
    return pc.ascii_lower(pc.ascii_trim_whitespace(cells))


def _has_any(ids: pa.DictionaryArray, names: list[str]) -> bool:
    return pc.any(pc.is_in(_folded(ids.dictionary), _folded(pa.array(names)))).as_py()


def _without_repeated_header(
    table: pa.Table, names: list[str], positions: dict[str, int]
) -> pa.Table:
    """The header recurs where files were joined."""
    labels, users, items = map(_folded, (pa.array(names), table["user"], table["item"]))
    # Blank names, and the numbers of a data frame's unnamed columns, could be data.
    words = labels.filter(pc.match_substring_regex(labels, r"\D"))
    are_words = pc.and_(pc.is_in(users, words), pc.is_in(items, words))
    is_header = pc.and_(are_words, pc.not_equal(users, items))
    headers = table.filter(is_header)
    for role, position in positions.items():
        if pc.any(pc.not_equal(_folded(headers[role]), labels[position])).as_py():
            raise ValueError(
                f"The header {names} recurs in another order. Read each of the joined files apart"
            )
    return table.filter(pc.invert(is_header))


def _check_single_lines(columns: dict[str, Any]) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for role in ("user", "item"):
        ids = columns[role].dictionary
        merged = ids.filter(pc.match_substring(ids, "\n"))
        if spanning := [cell for cell in merged.to_pylist() if "\n" in cell.strip()]:
            raise ValueError(f"The id {spanning[0][:60]!r} spans lines. {_QUOTE_ADVICE}")


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset)
