"""The caller's own names for users and items."""

import decimal
import functools
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
import torch
from torch import Tensor

RawId: TypeAlias = str | int


class Ids(Sequence[RawId]):
    """The users' or the items' raw ids, in index order. Without any, each index is its own id."""

    were_indices = False  # whether the ids are the indices of larger data that had no names

    def __init__(self, values: Iterable[Any] | int, role: str) -> None:
        self.role = role
        self.is_named = not isinstance(values, int)
        self._values: Any = (
            range(values) if isinstance(values, int) else [*map(raw_id, as_list(values))]
        )
        if self.is_named and len({None, *self._values}) <= len(self._values):
            raise ValueError(f"The {role} ids must be distinct, and none may be missing")

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "side" in state:  # as pickles of 0.2.0 call it
            state["role"] = state.pop("side")
        vars(self).update(state)

    @classmethod
    def unchecked(cls, values: list[RawId], role: str) -> "Ids":
        """Take values that `raw_id` returned, without another pass over them."""
        ids = cls([], role)
        ids._values = values
        return ids

    @functools.cached_property
    def _index(self) -> dict[RawId | None, int]:
        return {value: index for index, value in enumerate(self._values)}

    def find(self, value: Any) -> int:
        """Return an id's index, or -1."""
        value = raw_id(value)
        if self.is_named:
            return self._index.get(value, -1)
        return value if isinstance(value, int) and 0 <= value < len(self) else -1

    def look_up(self, value: Any, is_strict: bool = True) -> int:
        """Return an id's index. An unknown id raises `KeyError`, or gives -1 if not `is_strict`.

        A known id in the other type, such as 7 for "7", always raises: it is no stranger.
        """
        if (index := self.find(value)) >= 0:
            return index
        if isinstance(value, tuple) and value and value[0] in self:  # such as (item, score)
            raise TypeError(f"Expected one {self.role} id (got {value!r})")
        text = str(raw_id(value))
        if raw_id(value) is not None and text in self:
            raise KeyError(f"Unknown {self.role} {value!r}; ids are text, so pass {text!r}")
        if re.fullmatch("0|-?[1-9][0-9]{0,99}", text) and int(text) in self:
            raise KeyError(f"Unknown {self.role} {value!r}; ids are numbers, so pass {text}")
        if is_strict:
            hint = f"; ids look like {self[0]!r}" if len(self) > 0 else ""
            raise KeyError(f"Unknown {self.role} {value!r}{hint}")
        return -1

    def listed(self, values: Iterable[Any]) -> list[Any]:
        """Return a collection of ids as a list."""
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"Expected a list of {self.role} ids (got {values!r})")
        if len(getattr(values, "shape", ())) > 1:  # A data frame would give its columns' names.
            raise TypeError(f"Expected a list of {self.role} ids, not a table; pass one column")
        return as_list(values)

    def indices(self, values: Iterable[Any]) -> Tensor:
        """Return some ids' indices. An unknown id raises `KeyError`."""
        found = [*map(self.look_up, self.listed(values))]
        return torch.tensor(found, dtype=torch.long, device="cpu")

    def at(self, indices: list[int]) -> list[RawId]:
        return [*map(self._values.__getitem__, indices)] if self.is_named else [*indices]

    def subset(self, kept: np.ndarray) -> "Ids":
        """Return the ids that a boolean mask marks."""
        ids = Ids.unchecked([*itertools.compress(self._values, kept.tolist())], self.role)
        ids.were_indices = self.were_indices or not self.is_named
        return ids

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


def is_blank(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas's blanks


def raw_id(value: Any) -> RawId | None:
    """Return text or a whole number, or None for a missing value."""
    if isinstance(value, str):
        return value.strip() or None
    if type(value) is int:
        return value
    if isinstance(value, bytes):
        try:
            return raw_id(value.decode())
        except UnicodeError as error:
            raise ValueError(
                f"The id {value!r} is not UTF-8 text; convert it, as to hex"
            ) from error
    if isinstance(value, Tensor | np.generic):
        return raw_id(value.item())
    if is_blank(value):
        return None
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):  # A blank turns a data frame's integers into floats.
        check_digits(value, 53)
        return int(value) if value.is_integer() else str(value)
    if isinstance(value, decimal.Decimal):  # Databases export whole numbers as 7.0000000000.
        return None if value.is_nan() else str(int(value) if value == round(value) else value)
    if isinstance(value, list | set | dict | np.ndarray):
        raise TypeError(f"Expected one id (got a {type(value).__name__})")
    return str(value)


def check_digits(value: float, bits: int) -> None:
    """Refuse an id that a float with so many significant bits may have rounded."""
    if abs(value) >= 2**bits:
        raise ValueError(f"The id {value!r} has lost digits as a float; store and read ids as text")
