"""Loading delimited text into DuckDB's table `cells`, without losing or inventing a row."""

import glob
import gzip
import itertools
import re
from pathlib import Path
from typing import Any

from pyg_spectral.recommend.columns import find_columns
from pyg_spectral.recommend.headers import Row, find_header, is_label_row

_SAMPLE = 200  # rows that show where the header is
_SPARE = 8  # columns beyond the table's, which catch overlong rows
_SEPARATORS = ("\t", "::", ";", "|", ",")
_END = "end-of-table-5f0c"  # a last line, which a quote that is never closed would swallow
# A line of spaces alone, or the byte-order mark that each of some joined files had.
_NOISE = re.compile(r"\n(?:[^\S\n]+(?![^\n])|\ufeff+)")
_DIALECT = "header=false, quote=$quote, escape=$escape, comment='', null_padding=true"
_QUOTE_ADVICE = (
    "If quotes are part of the text, pass quote=''; if a backslash escapes them, 'escape'"
)


def copy_as_utf8(path: Path, encoding: str, skip: int, folder: Path) -> Path:
    """Copy a file in the one encoding and line end that DuckDB reads best, keeping line numbers."""
    if path.suffix.lower() in (".zip", ".xls", ".xlsx", ".ods"):
        raise ValueError("it is not text. Unpack it, or save it as CSV")
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    copy = folder / "table.csv"
    try:
        with (
            opener(path, "rt", encoding=encoding) as lines,
            copy.open("w", -1, "utf-8", newline="") as out,
        ):
            out.writelines("\n" for _ in itertools.islice(lines, skip))
            while block := lines.read(1 << 20) + lines.readline():
                out.write(_NOISE.sub("\n", "\n" + block)[1:])
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding} text ({error}). Pass 'encoding', such as 'cp1252' or 'utf-16'"
        ) from error
    return copy


def load_text(
    database: Any,
    text: Path,
    wanted: dict[str, str | int],
    sep: str | None,
    header: bool | None,
    quote: str,
    escape: str,
) -> list[int]:
    """Fill `cells` with the data rows, and return the wanted columns' places."""
    names, used_sep, width = _read_cells(database, text, sep, quote, escape)
    sample = database.execute(f"FROM cells ORDER BY rowid LIMIT {_SAMPLE}").fetchall()
    rows = [row[1 : 1 + width] for row in sample]
    if sep is None:
        _check_separator(rows, used_sep)
    place = find_header(rows, wanted, header)
    if place >= 0:
        width = sample[place][0]
        columns = find_columns([cell or "" for cell in rows[place][:width]], wanted)
        _remove_header(database, rows, place, columns[:2])
    elif any(isinstance(column, str) for column in wanted.values()):
        raise ValueError("without a header, pass 'user', 'item' and 'time' as positions")
    else:
        columns = find_columns(names[:width], wanted)
    database.execute(f"DELETE FROM cells WHERE coalesce({', '.join(names)}) IS NULL")
    query = f"FROM cells WHERE coalesce(NULL, {', '.join(names[width:])}) NOT NULL"
    if width < len(names) and (overlong := database.execute(query).fetchone()):
        raise ValueError(
            f"the row {[cell for cell in overlong[1:] if cell]} has more than {width} cells. Quote "
            f"text that holds {used_sep!r}, or pass another 'sep', or header=False with 'skip'"
        )
    return columns


def _read_cells(
    database: Any, text: Path, sep: str | None, quote: str, escape: str
) -> tuple[list[str], str, int]:
    """Read each line as its cell count and cells; return their names, the separator and width."""
    import duckdb

    bound = {"text": glob.escape(str(text)), "quote": quote, "escape": escape}
    try:
        # The sniffer only names the separator and the width: left to read, it drops short rows.
        sep, width = database.execute(
            f"SELECT Delimiter, len(Columns) FROM sniff_csv($text, {_DIALECT}, ignore_errors=true, "
            f"all_varchar=true{'' if sep is None else ', sep=$sep'})",
            bound | ({} if sep is None else {"sep": sep}),
        ).fetchone()
        if width < 2:
            raise ValueError(
                f"splitting at {sep!r} gives one column. Pass 'sep', such as '::' or ' '. "
                f"{_QUOTE_ADVICE}"
            )
        with text.open("a", newline="") as file:
            file.write(f"\n{_END}\n")
        names = [f"c{c}" for c in range(width + _SPARE)]
        count = " + ".join(f"({name} NOT NULL)::INTEGER" for name in names)
        cells = ", ".join(f"nullif(trim({name}), '') AS {name}" for name in names)
        database.execute(
            f"CREATE TABLE cells AS SELECT {count} AS count, {cells} FROM read_csv($text, "
            f"{_DIALECT}, "
            f"sep=$sep, columns=$columns, nullstr='no-{_END}', auto_detect=false, parallel=false)",
            bound | {"sep": sep, "columns": dict.fromkeys(names, "VARCHAR")},
        )
    except duckdb.InvalidInputException as error:
        cause = ". ".join(str(error).replace(str(text), "").split("\nPossible")[0].splitlines()[:3])
        cause = "its lines cannot be split into cells" if "sniffing" in cause else cause
        raise ValueError(f"{cause}. Check 'sep'. {_QUOTE_ADVICE}") from error
    if database.execute(f"DELETE FROM cells WHERE c0 = '{_END}'").fetchone()[0] == 0:
        raise ValueError(f"a quote is never closed. {_QUOTE_ADVICE}")
    return names, str(sep), width


def _check_separator(rows: list[Row], sep: str) -> None:
    """A wrong separator leaves the right one in every first cell."""
    first = [row[0] for row in rows if row[0]]
    for other in _SEPARATORS:
        if other != sep and sum(other in cell for cell in first) > 0.9 * len(first) > 0:
            raise ValueError(f"its lines split at both {sep!r} and {other!r}. Pass 'sep'")


def _remove_header(database: Any, rows: list[Row], place: int, ids: list[int]) -> None:
    under = rows[place + 1] if len(rows) > place + 2 else rows[place]
    if under != rows[place] and all(under[c] for c in ids) and is_label_row(rows, place + 1):
        raise ValueError(
            f"{[cell for cell in under if cell]} looks like a second header. Pass header=False and "
            "positions, with 'skip' for the lines above the data"
        )
    database.execute(  # The header recurs where files were joined.
        f"DELETE FROM cells WHERE rowid <= ? OR c{ids[0]} = ? AND c{ids[1]} = ?",
        [place, *(rows[place][c] for c in ids)],
    )
