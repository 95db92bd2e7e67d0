"""The user's own names for users and items."""

import functools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

RawId: TypeAlias = str | int


class Ids(Sequence[RawId]):
    """One side's raw ids, in index order. Where there are none, each index is its own id."""

    def __init__(self, values: Iterable[Any] | int, side: str) -> None:
        self.side = side
        self.is_named = not isinstance(values, int)
        self._values: Any = (
            range(values) if isinstance(values, int) else [*map(_raw_id, as_list(values))]
        )
        if self.is_named and (None in self._index or len(self._index) < len(self._values)):
            raise ValueError(f"The {side} ids must be distinct, and none may be missing")

    @functools.cached_property
    def _index(self) -> dict[RawId | None, int]:
        return {value: index for index, value in enumerate(self._values)}

    def find(self, value: Any) -> int:
        """Return an id's index, or -1."""
        value = _raw_id(value)
        if self.is_named:
            return self._index.get(value, -1)
        return value if isinstance(value, int) and 0 <= value < len(self) else -1

    def indices(self, values: Iterable[Any]) -> Tensor:
        """Return some ids' indices. An unknown id raises `KeyError`."""
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"Expected a list of {self.side} ids (got {values!r})")
        values = as_list(values)
        found = [self.find(value) for value in values]
        if -1 in found:
            value = values[found.index(-1)]
            hint = f"; ids look like {self[0]!r}" if len(self) > 0 else ""
            if self.find(str(value)) >= 0:
                hint = f"; ids are text, so pass {str(value)!r}"
            raise KeyError(f"Unknown {self.side} {value!r}{hint}")
        return torch.tensor(found, dtype=torch.long)

    def __len__(self) -> int:
        return len(self._values)

    @overload
    def __getitem__(self, index: int) -> RawId: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[RawId]: ...
    def __getitem__(self, index: int | slice) -> RawId | Sequence[RawId]:
        return self._values[index]

    def __contains__(self, value: object) -> bool:
        return self.find(value) >= 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ids | list) and (other is self or list(self) == list(other))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self._values[:5]))
        return f"[{shown}, ... {len(self):,} in all]" if len(self) > 5 else f"[{shown}]"


def as_list(column: Any) -> list[Any]:
    """Return a tensor, an array, a data frame's column or any iterable as Python values."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def encode(column: Any) -> tuple[list[RawId], np.ndarray]:
    """Return a column's distinct ids, sorted, and each row's place there; -1 where it has none."""
    values = as_list(column)
    raw = {value: _raw_id(value) for value in set(values)}
    ids = sorted({v for v in raw.values() if v is not None}, key=lambda v: (isinstance(v, str), v))
    place: dict[RawId | None, int] = {value: index for index, value in enumerate(ids)}
    codes = {value: place.get(name, -1) for value, name in raw.items()}
    return ids, np.fromiter(map(codes.__getitem__, values), np.int64, len(values))


def is_blank(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas's blanks


def _raw_id(value: Any) -> RawId | None:
    """Return text or a whole number, or None for a missing value."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bytes):
        return _raw_id(value.decode())
    if isinstance(value, Tensor | np.generic):
        return _raw_id(value.item())
    if is_blank(value):
        return None
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):  # A blank turns a data frame's integers into floats.
        if math.isnan(value):
            return None
        if abs(value) >= 2**53:
            raise ValueError(f"The id {value!r} has lost digits as a float; read ids as text")
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, list | set | dict | np.ndarray):
        raise TypeError(f"Expected one id (got a {type(value).__name__})")
    return str(value)
