"""Reading CSV, TSV and Parquet files with DuckDB.

Paths and options are bound as parameters and columns go by position, so no text of the user's or
the file's ever becomes SQL.
"""

import glob
import gzip
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from pyg_spectral.graph.checks import check_count
from pyg_spectral.recommend.columns import find_columns
from pyg_spectral.recommend.headers import find_header, is_label_row
from pyg_spectral.recommend.interactions import Interactions

_SAMPLE = 200  # rows that show where the header is
_SPARE = 8  # columns beyond the table's, which catch overlong rows
_DIALECT = "header=false, quote='\"', escape='\"', comment=''"


def read_interactions(
    path: str | os.PathLike,
    user: str | int = 0,
    item: str | int = 1,
    time: str | int | None = None,
    *,
    sep: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    skip: int = 0,
    time_format: str | None = None,
) -> Interactions:
    """Read a table with a row for each interaction. It needs the extra `files`.

    Ids are text, without the spaces around them: 007 is not 7, and NA is a name. Rows that lack an
    id are left out, with a warning, and counted in `num_skipped`.

    Args:
        path: A `.parquet` or `.pq` file, or delimited text, which may end in `.gz`.
        user: A column's position, or its name in any letter case.
        item: Likewise.
        time: Likewise; for `split_by_time`.
        sep: The separator; comma, semicolon, tab and bar are recognised.
        header: Whether there is a header. By default the rows must show it.
        encoding: Any that Python knows.
        skip: Lines to pass over first. Titles above a recognised header need none.
        time_format: A `strptime` format, for times that are neither numbers nor ISO dates.
    """
    try:
        import duckdb
    except ImportError as error:
        raise ImportError(
            'Reading tables needs DuckDB: pip install ".[files]" or duckdb'
        ) from error
    path = Path(path)
    wanted = {"user": user, "item": item} | ({} if time is None else {"time": time})
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    with tempfile.TemporaryDirectory() as folder:
        config = {"autoinstall_known_extensions": False, "temp_directory": folder}
        with duckdb.connect(config=config) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                if path.suffix.lower() in (".parquet", ".pq"):
                    columns = _load_parquet(database, path, wanted)
                else:
                    text = _as_utf8(
                        path, encoding, check_count(skip, "skip"), Path(folder, "t.csv")
                    )
                    columns = _load_text(database, text, wanted, sep, header)
                return _interactions(database, columns, time_format)
            except (ValueError, EOFError, gzip.BadGzipFile, duckdb.Error) as error:
                cause = re.split(r"\n+(?:Possible|The search space|LINE)", str(error))[0]
                raise ValueError(f"{path}: {cause}") from error


def _as_utf8(path: Path, encoding: str, skip: int, copy: Path) -> str:
    """Copy a file in the one encoding and line end that DuckDB reads best, keeping line numbers."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rt", encoding=encoding) as lines,
            copy.open("w", -1, "utf-8", newline="") as out,
        ):
            out.writelines(
                "\n" if i < skip or line.isspace() else line for i, line in enumerate(lines)
            )
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding} text ({error}). Pass 'encoding', such as 'cp1252' or 'utf-16', "
            "or "
            "save a spreadsheet as CSV"
        ) from error
    return glob.escape(str(copy))


def _load_parquet(database: Any, path: Path, wanted: dict[str, str | int]) -> list[int]:
    source, bound = "read_parquet(?, hive_partitioning=false)", [glob.escape(str(path.resolve()))]
    names = [column[0] for column in database.execute(f"FROM {source} LIMIT 0", bound).description]
    columns = find_columns(names, wanted)
    cells = ", ".join(f"nullif(trim(#{c + 1}::VARCHAR), '') AS c{c}" for c in columns)
    database.execute(f"CREATE TABLE cells AS SELECT {cells} FROM {source}", bound)
    return columns


def _load_text(
    database: Any, text: str, wanted: dict[str, str | int], sep: str | None, header: bool | None
) -> list[int]:
    # The sniffer only names the separator and the width: left to read, it drops short first rows.
    given = "" if sep is None else ", sep=$sep"
    sep, width = database.execute(
        f"SELECT Delimiter, len(Columns) FROM sniff_csv($text, {_DIALECT}, ignore_errors=true, "
        f"null_padding=true, all_varchar=true{given})",
        {"text": text} | ({} if sep is None else {"sep": sep}),
    ).fetchone()
    if width < 2:
        raise ValueError(
            f"splitting at {sep!r} gives one column. Pass 'sep', such as '::' or ' ', or close any "
            "open quote"
        )
    names = [f"c{c}" for c in range(width + _SPARE)]
    cells = ", ".join(f"nullif(trim({name}), '') AS {name}" for name in names)
    database.execute(
        f"CREATE TABLE cells AS SELECT {cells} FROM read_csv(?, {_DIALECT}, sep=?, columns=?, "
        "auto_detect=false, null_padding=true, parallel=false)",
        [text, sep, dict.fromkeys(names, "VARCHAR")],
    )
    rows = database.execute(f"FROM cells ORDER BY rowid LIMIT {_SAMPLE}").fetchall()
    place = find_header([row[:width] for row in rows], wanted, header)
    if place < 0 and any(isinstance(column, str) for column in wanted.values()):
        raise ValueError("without a header, pass 'user', 'item' and 'time' as positions")
    columns = find_columns(
        [c or "" for c in rows[place][:width]] if place >= 0 else names[:width], wanted
    )
    user, item = (names[c] for c in columns[:2])
    if place >= 0:
        under = rows[place + 1] if len(rows) > place + 2 else rows[place]
        if (
            under != rows[place]
            and all(under[c] for c in columns[:2])
            and is_label_row(rows, place + 1)
        ):
            raise ValueError(
                f"{[cell for cell in under if cell]} looks like a second header. Pass header=False "
                "and positions, with 'skip' for the lines above the data"
            )
        labels = [rows[place][c] for c in columns[:2]]  # They recur where files were joined.
        database.execute(
            f"DELETE FROM cells WHERE rowid <= ? OR {user} = ? AND {item} = ?", [place, *labels]
        )
    database.execute(f"DELETE FROM cells WHERE coalesce({', '.join(names)}) IS NULL")
    overlong = database.execute(
        f"FROM cells WHERE coalesce({', '.join(names[width:])}) NOT NULL"
    ).fetchone()
    if overlong:
        raise ValueError(
            f"the row {[cell for cell in overlong if cell]} has more than {width} cells. Quote "
            "text "
            f"that holds {sep!r}, or pass another 'sep'"
        )
    return columns


def _interactions(database: Any, columns: list[int], time_format: str | None) -> Interactions:
    user, item, *time = (f"c{column}" for column in columns)
    database.execute(f"CREATE VIEW whole AS FROM cells WHERE {user} NOT NULL AND {item} NOT NULL")
    ids = []
    for side, column in (("users", user), ("items", item)):
        database.execute(
            f"CREATE TABLE {side} AS SELECT id, row_number() OVER (ORDER BY id) - 1 AS code "
            f"FROM (SELECT DISTINCT {column} AS id FROM whole)"
        )
        ids.append([row[0] for row in database.execute(f"FROM {side} ORDER BY code").fetchall()])
    if not ids[0]:
        raise ValueError("no row has both a user and an item. Check 'user', 'item' and 'sep'")
    moment, bound = _time_expression(database, time[0], time_format) if time else ("0", [])
    table = database.execute(
        f"SELECT coalesce(users.code, -1) AS u, coalesce(items.code, -1) AS i, coalesce({moment}, "
        "0) AS t "
        f"FROM cells LEFT JOIN users ON {user} = users.id LEFT JOIN items ON {item} = items.id",
        bound,
    ).fetchnumpy()
    times = np.asarray(table["t"]) if time else None
    return Interactions.from_codes((ids[0], table["u"]), (ids[1], table["i"]), times)


def _time_expression(database: Any, column: str, time_format: str | None) -> tuple[str, list[str]]:
    """Return the first reading that suits every row, with its parameters."""
    readings = [
        rf"CASE WHEN {column} ~ '-?\d+' THEN TRY_CAST({column} AS BIGINT) END",
        f"CASE WHEN isfinite(TRY_CAST({column} AS DOUBLE)) THEN TRY_CAST({column} AS DOUBLE) END",
        rf"CASE WHEN {column} ~ '\d{{4}}[-/].*' THEN epoch_us(TRY_CAST({column} AS TIMESTAMPTZ)) "
        r"END",
    ]
    bound = [] if time_format is None else [time_format]
    failures = []
    for reading in [f"epoch_us(try_strptime({column}, ?))"] if bound else readings:
        query = f"SELECT count(*), first({column}) FROM whole WHERE ({reading}) IS NULL"
        failures.append(database.execute(query, bound).fetchone())
        if failures[-1][0] == 0:
            return reading, bound
    count, example = min(failures, key=lambda failure: failure[0])
    raise ValueError(
        f"{count:,} times cannot be read, such as {example or ''!r}. Times are numbers or ISO "
        "dates; "
        "for others pass 'time_format', such as '%d/%m/%Y'"
    )
