"""Reading CSV, TSV and Parquet files with DuckDB.

Paths and options are bound as parameters and columns go by position, so no text of the user's or
the file's ever becomes SQL.
"""

import glob
import gzip
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from pyg_spectral.graph.checks import check_count
from pyg_spectral.recommend.columns import find_columns, wanted_columns
from pyg_spectral.recommend.delimited import copy_as_utf8, load_text
from pyg_spectral.recommend.interactions import Interactions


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
    quote: str = '"',
    escape: str | None = None,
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
        quote: What encloses a cell that holds the separator; `""` if nothing does.
        escape: What precedes a quote inside such a cell; by default another quote.
        time_format: A `strptime` format, for times that are neither numbers nor ISO dates.
    """
    try:
        import duckdb
    except ImportError as error:
        raise ImportError(
            'Reading tables needs DuckDB: pip install ".[files]" or duckdb'
        ) from error
    path = Path(path)
    wanted = wanted_columns(user, item, time)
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
                    text = copy_as_utf8(path, encoding, check_count(skip, "skip"), Path(folder))
                    sep = sep or ("\t" if ".tsv" in path.name.lower() else None)
                    columns = load_text(database, text, wanted, sep, header, quote, escape or quote)
                return _interactions(database, columns, time_format)
            except (ValueError, EOFError, gzip.BadGzipFile, zlib.error, duckdb.Error) as error:
                cause = re.split(r"\n+(?:Possible|The search space|LINE)", str(error))[0]
                raise ValueError(f"{path}: {cause}") from error
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C
                    raise KeyboardInterrupt from None
                raise


def _load_parquet(database: Any, path: Path, wanted: dict[str, str | int]) -> list[int]:
    source, bound = "read_parquet(?, hive_partitioning=false)", [glob.escape(str(path.resolve()))]
    schema = database.execute(f"DESCRIBE FROM {source}", bound).fetchall()
    columns, cells = find_columns([column[0] for column in schema], wanted), []
    for argument, c in zip(wanted, columns, strict=True):
        (name, kind, *_), cell = schema[c], f"p{c}"
        if kind.endswith(("]", ")")) and not kind.startswith(("DECIMAL", "ENUM")):
            raise ValueError(f"column {name!r} holds {kind}, not one value in each row")
        if kind in ("FLOAT", "DOUBLE") and argument != "time":  # A blank made floats of integers.
            cell = (
                f"CASE WHEN isnan({cell}) THEN NULL "
                f"WHEN abs({cell}) >= {2**24 if kind == 'FLOAT' else 2**53} "
                f"THEN error('the {argument} ids have lost digits as floats; store them as text') "
                f"WHEN {cell} = round({cell}) THEN {cell}::BIGINT::VARCHAR ELSE {cell}::VARCHAR END"
            )
        cells.append(f"nullif(trim(({cell})::VARCHAR), '') AS c{c}")
    source += f" AS file({', '.join(f'p{c}' for c in range(len(schema)))})"
    database.execute(f"CREATE TABLE cells AS SELECT {', '.join(cells)} FROM {source}", bound)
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
    if merged := next((name for side in ids for name in side if "\n" in name), None):
        raise ValueError(
            f"the id {merged[:60]!r} spans lines. If quotes are part of ids, pass quote=''"
        )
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
        "dates; for others pass 'time_format', such as '%d/%m/%Y'"
    )
