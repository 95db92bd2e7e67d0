"""Delimited text as columns, without losing or inventing a row.

Arrow parses the text. It knows no titles, takes separators of one byte only, and passes over
misplaced quotes, so those are settled first. The text begins with a line end, so a line's number
is the count of line ends before it.
"""

import contextlib
import csv
import itertools
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyg_spectral.recommend.data.columns import USUAL_NAMES, Wanted, find_columns
from pyg_spectral.recommend.data.headers import Row, check_no_second_header, find_header

_SAMPLE = 200  # rows that show the separator and the header
_LONGEST_ROW = 1 << 22  # bytes
_SEPARATORS = (",", ";", "\t", "|", "::")
_UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several bytes
_QUOTE_ADVICE = "If quotes are text, pass quote=''; if a backslash escapes them, pass 'escape'"


def read_delimited(
    text: str, wanted: Wanted, sep: str | None, header: bool | None, quote: str, escape: str | None
) -> dict[str, Any]:
    """Return the wanted columns as text."""
    if len((quote + (escape or quote)).encode()) not in (0, 2):
        raise ValueError("'quote' and 'escape' must each be one ASCII character")
    text, sep = f"\n{text}\n", sep or _only_separator(text)
    mark = sep if len(sep.encode()) == 1 else _UNIT_SEPARATOR
    filler = rf"[ \t\xa0{re.escape(mark)}]"  # A line of these alone is blank.
    text = re.sub(rf"\n{filler}{filler}*(?=\n)", "\n", text.replace(sep, mark))
    if quote := quote if quote in text else "":
        text = _with_standard_quotes(text, mark, quote, escape or quote)
    sample = _first_rows(text, mark, quote)
    rows = [[cell.replace(mark, sep) for cell in row] for row in sample.values()]
    if max(map(len, rows), default=0) < 2:
        raise ValueError(f"Splitting at {sep!r} gives one column. Pass another 'sep'")

    if (index := find_header(rows, wanted, header)) is None:
        names, skip = [str(i) for i in range(len(next(row for row in rows if len(row) > 1)))], 0
        positions = find_columns(names, wanted)
    else:
        names, skip = rows[index], list(sample)[index] + 1
        positions = find_columns(names, wanted, header)
        below = [row for row in rows[index:] if row != names and len(row) == len(names)]
        check_no_second_header(below, positions)
    table = _parse(text, skip, mark, quote, len(names), positions)
    if quote and mark != sep:
        table = pa.table({role: pc.replace_substring(table[role], mark, sep) for role in positions})
    # Ids are hashed once, so that each later check reads only the distinct ones.
    with ThreadPoolExecutor() as pool:
        encoded = pool.map(lambda role: table[role].dictionary_encode(), USUAL_NAMES)
        ids = {role: own.combine_chunks() for role, own in zip(USUAL_NAMES, encoded, strict=True)}
    if index is not None:
        _check_header_is_single(ids, names)
    if quote:
        _check_single_lines(ids)
    return {role: ids.get(role, table[role]) for role in positions}


def _only_separator(text: str) -> str:
    """Return the separator that is in the most lines. A wrong one fails the check of widths."""
    lines = itertools.islice(re.finditer(r".+", text), _SAMPLE)
    counts = Counter(sep for line in lines for sep in _SEPARATORS if sep in line[0])
    found = [sep for sep, count in counts.items() if count == max(counts.values())]
    if len(found) > 1:
        raise ValueError(f"Its lines split at both {found[0]!r} and {found[1]!r}. Pass 'sep'")
    if not found:
        raise ValueError(f"None of {_SEPARATORS} splits its lines. Pass 'sep', such as ' '")
    return found[0]


def _first_rows(text: str, sep: str, quote: str) -> dict[int, Row]:
    """Return the first rows that are not blank, by the number of their last line."""
    lines = (line[0] for line in re.finditer(r".+\n?|\n", text))
    quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=sep, quotechar=quote or None, quoting=quoting)  # type: ignore[arg-type]
    rows = ((reader.line_num - 1, [cell.strip() for cell in row]) for row in reader)
    return dict(itertools.islice((row for row in rows if any(row[1])), _SAMPLE))


def _with_standard_quotes(text: str, sep: str, quote: str, escape: str) -> str:
    """Return checked text in which a quoted cell starts at its quote, and doubles any others.

    Arrow would keep a quote that follows a space, and drop the escapes in unquoted cells too.
    """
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
        line = valid[0].count("\n")
        raise ValueError(
            f"The quote that opens a cell in line {line} does not close at a cell's end. "
            f"{_QUOTE_ADVICE}"
        )
    return text


def _parse(
    text: str, skip: int, sep: str, quote: str, width: int, positions: dict[str, int]
) -> pa.Table:
    roles, uneven = {position: role for role, position in positions.items()}, []
    content = text.encode()

    def refuse(row: Any) -> str:
        uneven.append(row)
        return "error"

    def read(on_uneven_row: Any = None) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=on_uneven_row is None,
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

    with contextlib.suppress(pa.ArrowInvalid):
        return read()
    try:
        return read(refuse)  # Only one thread meets the first bad row first.
    except pa.ArrowInvalid:
        if not uneven:
            raise
    row = uneven[0]
    line = text.count("\n", 0, text.find(f"\n{row.text}\n") + 1)
    raise ValueError(
        f"The row {row.text[:80]!r} in line {line} has {row.actual_columns} cells, but the table "
        f"has {width} columns. Complete or remove it, quote text that holds the separator, or pass "
        "'sep', or 'skip' for lines above the table"
    )


def _check_header_is_single(ids: dict[str, pa.DictionaryArray], names: list[str]) -> None:
    """Joined files repeat the header, and each may have its columns in another order."""
    # Blank names, and the numbers of a data frame's unnamed columns, could be data.
    words = pc.utf8_lower(pa.array([name for name in names if name.strip("0123456789")], "string"))
    are_names = []
    for own in ids.values():
        is_name = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(own.dictionary)), words)
        if not pc.any(is_name).as_py():
            return
        are_names.append(is_name.take(own.indices))
    if pc.any(pc.and_(*are_names)).as_py():
        raise ValueError(
            f"The header {names} recurs among the rows, as in joined files. Remove its repeats, "
            "or pass header=False and positions, with 'skip' for the header, if they are data"
        )


def _check_single_lines(ids: dict[str, pa.DictionaryArray]) -> None:
    """Two stray quotes make one cell of all the rows between them."""
    for own in ids.values():
        cells = pc.utf8_trim_whitespace(own.dictionary)
        if spanning := cells.filter(pc.match_substring(cells, "\n")).to_pylist():
            raise ValueError(f"The id {spanning[0][:60]!r} spans lines. {_QUOTE_ADVICE}")
