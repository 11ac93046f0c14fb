"""The types of a model's inputs, and the conversion of nested lists to checked flat arrays."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any, Literal

import numpy as np

from rgm.errors import ConfigError, SampleError
from rgm.ragged.value import Array, Ragged, Sparse, locate, offsets_of

MAX_DEPTH = 16
_LISTS = (list, tuple, range, np.ndarray)
_FEW = 100  # up to so many items, Python checks them sooner than numpy starts
LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class InputType:
    """The type of one field of a sample.

    Args:
        kind: What a row is: an id ('ids'), a vector ('dense'), a list of the columns that are 1 ('binary'), or a list
            of (column, value) pairs ('sparse').
        size: The number of different ids, or the width of a row.
        depth: How many levels of lists enclose the rows: 0 for one row a sample, 1 for a sequence, and up to 16.
    """

    kind: Literal["ids", "dense", "binary", "sparse"]
    size: int
    depth: int = 0

    def __post_init__(self) -> None:
        if self.kind not in ("ids", "dense", "binary", "sparse"):
            raise ConfigError(f"an input is ids, dense, binary or sparse, not {self.kind!r}")
        if not isinstance(self.size, int | np.integer) or not 0 < self.size < 2**31:
            raise ConfigError(f"an input's size must be a whole number from 1 to 2**31 - 1, not {self.size!r}")
        if not isinstance(self.depth, int) or not 0 <= self.depth <= MAX_DEPTH:
            raise ConfigError(f"an input's depth must be a whole number from 0 to {MAX_DEPTH}, not {self.depth!r}")
        object.__setattr__(self, "size", int(self.size))

    @property
    def dim(self) -> int:
        """The original trainer's name for `size`."""
        return self.size

    @property
    def seq_type(self) -> int:
        """The original trainer's name for `depth`."""
        return self.depth

    def describe(self, depth: int | None = None) -> str:
        """The type in words, as in 'a list of lists of ids from 0 to 8'.

        Args:
            depth: The depth to describe, in place of the type's own.
        """
        depth = self.depth if depth is None else depth
        one, many, detail = {
            "ids": ("an id", "ids", f" from 0 to {self.size - 1}"),
            "dense": ("a vector", "vectors", f" of {self.size} finite numbers"),
            "binary": ("a list", "lists", f" of columns from 0 to {self.size - 1}"),
            "sparse": ("a list", "lists", f" of (column from 0 to {self.size - 1}, finite number) pairs"),
        }[self.kind]
        return f"a list of {'lists of ' * (depth - 1)}{many}{detail}" if depth else one + detail


def from_nested(samples: Sequence[Any], input_type: InputType, field: str = "input") -> Ragged:
    """Check one field of some samples, and flatten it into a `Ragged`.

    Args:
        samples: One item for each sample, nested `input_type.depth` times in lists, tuples or arrays.
        input_type: What the items must be.
        field: The field's name, for messages.

    Raises:
        SampleError: For the first item that is not as `input_type` says.

    Example:
        from_nested([[4, 1], [], [2]], InputType("ids", 5, depth=1))  # rows [4, 1, 2], offsets ([0, 2, 2, 3],)
    """
    return _Flattener(input_type, field).flatten(samples)


def _is_list(item: Any) -> bool:
    return isinstance(item, _LISTS) and getattr(item, "ndim", 1) > 0


def _is_number(item: Any) -> bool:
    return isinstance(item, Real | np.bool_) and abs(item) <= LARGEST  # type: ignore[operator]


def _numbers(items: Sequence[Any], shape: tuple[int, ...]) -> Array | None:
    """The items as one numeric array of this shape, if they make one."""
    try:
        array = np.asarray(items) if len(items) else np.zeros(shape, np.int32)
    except ValueError:
        return None
    return array if array.shape == shape and array.dtype.kind in "biuf" else None


class _Flattener:
    """Flattens one field. It converts whole levels at once, and looks at single items only to locate a fault."""

    def __init__(self, input_type: InputType, field: str) -> None:
        self.type = input_type
        self.field = field
        self.levels: list[Array] = []

    def flatten(self, items: Sequence[Any]) -> Ragged:
        for remaining in range(self.type.depth, 0, -1):
            items = self._descend(items, self.type.describe(remaining))
        if self.type.kind == "ids":
            return Ragged.trusted(self._ids(items), self.levels)
        if self.type.kind == "dense":
            return Ragged.trusted(self._vectors(items), self.levels)
        items = self._descend(items, self.type.describe(0))
        if self.type.kind == "binary":
            ids, values = self._ids(items), np.ones(len(items), np.float32)
        else:
            self._require(items, lambda pair: _is_list(pair) and len(pair) == 2, "a (column, value) pair")
            self._require([value for _, value in items], _is_number, "a finite number")
            ids, values = self._ids([column for column, _ in items]), np.array([value for _, value in items])
        return Ragged.trusted(Sparse(ids, values, self.levels[-1]), self.levels[:-1])

    def _descend(self, items: Sequence[Any], expected: str) -> list[Any]:
        """Flatten one level of lists, and record its offsets."""
        if set(map(type, items)) != {list}:
            self._require(items, _is_list, expected)
        if len(items) == 1:
            self.levels.append(np.array((0, len(items[0])), np.int64))
            return items[0] if type(items[0]) is list else list(items[0])
        self.levels.append(offsets_of(list(map(len, items))))
        return list(chain.from_iterable(items))

    def _ids(self, items: Sequence[Any]) -> Array:
        size = self.type.size
        if 0 < len(items) <= _FEW and set(map(type, items)) == {int} and min(items) >= 0 and max(items) < size:
            return np.array(items, np.int32)
        ids = _numbers(items, (len(items),))
        if ids is None or ids.dtype.kind == "f" or np.count_nonzero((ids < 0) | (ids >= size)):
            expected = f"an id from 0 to {size - 1}"
            self._require(items, lambda item: _is_number(item) and 0 <= item < size and item % 1 == 0, expected)
        return np.array(items if ids is None else ids, np.int32)

    def _vectors(self, items: Sequence[Any]) -> Array:
        size = self.type.size
        rows = _numbers(items, (len(items), size))
        if rows is None or not (np.abs(rows) <= LARGEST).all():
            self._require(items, lambda row: _is_list(row) and len(row) == size, self.type.describe(0))
            self._require(self._descend(items, ""), _is_number, "a finite number")
            self.levels.pop()
        return np.array(items if rows is None else rows, np.float32, order="C")

    def _require(self, items: Sequence[Any], accept: Callable[[Any], bool], expected: str) -> None:
        """Raise a `SampleError` for the first item that is not accepted, with its path in its sample."""
        for position, item in enumerate(items):
            if accept(item):
                continue
            sample, path = locate(self.levels, position)
            found = reprlib.repr(item.tolist() if isinstance(item, np.generic | np.ndarray) else item)
            length = f" (length {len(item)})" if _is_list(item) else ""
            raise SampleError(sample, f"field '{self.field}'{path} is {found}{length}; expected {expected}")


def leaves(value: Any, depth: int) -> list[Any]:
    """The items `depth` levels down in nested lists, as one list."""
    return [leaf for item in value for leaf in leaves(item, depth - 1)] if depth else [value]
