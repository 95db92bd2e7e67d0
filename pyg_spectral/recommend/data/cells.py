"""Reading a column's cells as ids, times or ratings, whichever library holds the column."""

import contextlib
import datetime
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pyg_spectral.recommend.data.ids import Ids, as_list, check_digits, is_blank, raw_id

# How R, pandas, databases and spreadsheets write a missing number.
BLANK_WORDS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", r"\N"}
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d*)?([eE][-+]?\d+)?")  # 007 is text.
_THOUSANDS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_MARK = re.compile(r"\.(?=\d{3}(?!\d))")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d\d")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)


def read_ids(column: Any, role: str, as_text: bool) -> tuple[Ids, np.ndarray]:
    """Return a column's ids, some perhaps unused, and each row's index there; -1 if it has none.

    Stored weights depend on the order: numbers ascending, then text by code point.
    """
    values, codes = _distinct_values(column)
    if _are_tidy_names(values):
        return Ids.unchecked(values, role), codes
    dtype = str(getattr(column, "dtype", None) or getattr(column, "type", "")).lower()
    if dtype.endswith(("float32", "float")):  # The second is Arrow's name for the first.
        check_digits(max((abs(v) for v in values if not is_blank(v)), default=0), 24)
    spelled = [*map(raw_id, values)]
    if as_text:
        spelled = [str(value) if type(value) is int else value for value in spelled]
    index: dict[Any, int] = dict.fromkeys(spelled, -1)
    text = sorted([value for value in index if isinstance(value, str)])
    ids: list[Any] = sorted([value for value in index if type(value) is int]) + text
    if any(word in index for word in BLANK_WORDS):
        others = [value for value in ids if value not in BLANK_WORDS]
        if others and all(_NUMBER.fullmatch(str(value)) for value in others):
            ids = others
    index.update(zip(ids, itertools.count()))
    if "E+" in "".join(text) and (rounded := next(filter(_ROUNDED.fullmatch, text), None)):
        raise ValueError(
            f"The id {rounded!r} has lost digits, as in a spreadsheet; store and read ids as text"
        )
    return Ids.unchecked(ids, role), np.array([*map(index.__getitem__, spelled), -1])[codes]


def _are_tidy_names(values: list[Any]) -> bool:
    """Tell whether the values are text that `read_ids` would leave as it is, and in its order."""
    return (
        {*map(type, values)} == {str}
        and values == sorted(map(str.strip, values))
        and len({*values} - BLANK_WORDS - {""}) == len(values)
        and "E+" not in "".join(values)
    )


def _distinct_values(column: Any) -> tuple[list[Any], np.ndarray]:
    with contextlib.suppress(AttributeError, NotImplementedError):  # Arrow hashes most types.
        encoded = column.dictionary_encode()
        encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
        from pyarrow.compute import sort_indices

        order = sort_indices(encoded.dictionary)  # far faster than Python, which then only checks
        places = np.full(len(order) + 1, -1)
        places[order.to_numpy()] = np.arange(len(order))
        codes = encoded.indices.cast("int64").fill_null(-1).to_numpy()
        return encoded.dictionary.take(order).to_pylist(), places[codes]
    values = as_list(column)
    try:
        index = {value: i for i, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise ValueError(f"An id column holds not one value in each row ({error})") from error
    return list(index), np.fromiter(map(index.__getitem__, values), np.int64, len(values))


def read_times(
    column: Any, kept: np.ndarray, time_format: str | None = None, decimal: str | None = None
) -> np.ndarray:
    """Return the kept rows' numbers, or their dates as `datetime64[us]` in UTC."""
    if time_format is None and _is_arrow_text(column):
        column = _plain_times(column)
    times, rows = _kept_cells(column, kept, "time")
    if times.dtype.kind not in "iufM" or (time_format and times.dtype.kind != "M"):
        cells = _as_text(times)
        if "" in cells:
            _check_no_gaps(int(np.array([not cell for cell in cells])[rows].sum()))
        if time_format is None or any(isinstance(time, datetime.date) for time in times[:1]):
            readings = [int, _number_reading(times, cells, decimal), _iso_date]
        else:
            readings = [functools.cache(functools.partial(_formatted_date, time_format))]
        rule = (
            "Times must be numbers or ISO dates. Pass 'time_format' for other dates, such as "
            "'%d/%m/%Y', or decimal=',' for decimal commas"
        )
        times = _parsed(cells, readings, rule)[rows]
    _check_no_gaps(int((~np.isfinite(times)).sum()))
    return times.astype("datetime64[us]") if times.dtype.kind == "M" else times


def _plain_times(column: Any) -> Any:
    """Let Arrow parse a column of text, if all of it is digits, or ISO dates of one kind."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_whole = pc.all(pc.ascii_is_decimal(column)).as_py()  # Arrow would also take 0x1F.
    kinds = [pa.int64()] if is_whole else [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    for kind in kinds if column.null_count == 0 else []:
        with contextlib.suppress(pa.ArrowInvalid):  # Python reads the rest, or names the cell.
            column[:1].cast(kind)  # A cast goes on after its first failure.
            return column.cast(kind)
    return column


def _check_no_gaps(count: int) -> None:
    if count > 0:
        raise ValueError(f"{count:,} pairs have no time. Fill it in, or leave those rows out")


def read_likings(
    column: Any, kept: np.ndarray, min_rating: float | None, decimal: str | None = None
) -> np.ndarray:
    """Tell which of the kept rows have a positive rating of at least `min_rating`."""
    ratings, rows = _kept_cells(column, kept, "rating")
    if ratings.dtype.kind not in "biuf":
        cells = [_TRUTH_VALUES.get(cell.lower(), cell or "nan") for cell in _as_text(ratings)]
        rule = "Ratings must be numbers. Pass decimal=',' for decimal commas"
        ratings = _parsed(cells, [_number_reading(ratings, cells, decimal)], rule)
    if min_rating is not None and np.isnan(min_rating):
        raise ValueError("'min_rating' must be a number (got nan)")
    return ((ratings > 0) & (ratings >= float(min_rating or 0)))[rows]


def _kept_cells(column: Any, kept: np.ndarray, role: str) -> tuple[np.ndarray, Any]:
    """Return cells, and the index that makes the kept rows of them. Arrow's text is distinct."""
    if _is_arrow_text(column) and len(column) == len(kept):
        encoded = column.filter(kept).fill_null("").dictionary_encode()
        encoded = encoded.combine_chunks() if hasattr(encoded, "chunks") else encoded
        return np.asarray(encoded.dictionary), encoded.indices.to_numpy()
    cells = np.asarray(column.detach().cpu() if isinstance(column, Tensor) else column)
    if cells.shape != kept.shape:
        raise ValueError(f"'{role}' must hold one value for each of the {len(kept):,} rows")
    return cells[kept], slice(None)


def _is_arrow_text(column: Any) -> bool:
    is_arrow = type(column).__module__.startswith("pyarrow")
    return is_arrow and str(column.type) in ("string", "large_string")


def _as_text(cells: np.ndarray) -> list[str]:
    """Return the cells as a CSV file would hold them, so that all sources are read alike."""
    texts = (
        cell.strip() if isinstance(cell, str) else "" if is_blank(cell) else str(cell)
        for cell in cells.tolist()
    )
    return ["" if text in BLANK_WORDS else text for text in texts]


def _number_reading(
    column: np.ndarray, cells: list[str], decimal: str | None
) -> Callable[[str], float]:
    """A point marks decimals by default, unless every one could as well mark thousands."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"'decimal' must be '.' or ',' (got {decimal!r})")
    if decimal is None and any(isinstance(cell, str) for cell in column):
        pointed = [cell for cell in cells if "." in cell]
        if pointed and all(map(_THOUSANDS_POINT.fullmatch, pointed)):
            raise ValueError(
                f"The point in {pointed[0]!r} could mark decimals or thousands. Pass decimal='.' "
                "or decimal=','"
            )
    if decimal == ",":
        return lambda cell: float(_THOUSANDS_MARK.sub("", cell).replace(",", "."))
    return float


def _parsed(cells: list[str], readings: Sequence[Callable[[str], Any]], rule: str) -> np.ndarray:
    """Take the first reading that suits every cell, or name the cell at which the best one ends."""
    furthest = 0
    for reading in readings:
        values: list[Any] = []
        with contextlib.suppress(ValueError, OverflowError):
            values.extend(map(reading, cells))  # What was read before an error stays.
            return np.array(values, np.int64 if values and type(values[0]) is int else None)
        furthest = max(furthest, len(values) % len(cells))
    raise ValueError(f"{cells[furthest]!r} cannot be read. {rule}")


def _iso_date(cell: str) -> np.datetime64:
    return _in_utc(datetime.datetime.fromisoformat(cell))


def _formatted_date(time_format: str, cell: str) -> np.datetime64:
    return _in_utc(datetime.datetime.strptime(cell, time_format.replace("%-", "%")))


def _in_utc(moment: datetime.datetime) -> np.datetime64:
    epoch = _EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=datetime.UTC)
    return np.datetime64((moment - epoch) // _MICROSECOND, "us")
