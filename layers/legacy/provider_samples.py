"""Splitting what a provider yields into fields, copied before the generator can change it."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rgm.errors import DataError, suggest
from rgm.ragged import InputType

_ROW_LEVELS = {"ids": 0, "dense": 1, "binary": 1, "sparse": 2}


class SampleUnpacker:
    """A callable that copies from a sample the values of the fields that the model reads.

    Args:
        types: The types of all the provider's fields, in input order.
        used: The names of those that the model reads.
    """

    def __init__(self, types: Mapping[str, InputType], used: Iterable[str]) -> None:
        self.names = list(types)
        self.levels = {name: types[name].depth + _ROW_LEVELS[types[name].kind] for name in used}

    def __call__(self, sample: Any) -> list[Any]:
        if not isinstance(sample, dict):
            sample = self._named(sample)
        try:
            return [_copy(sample[name], levels) for name, levels in self.levels.items()]
        except KeyError as error:
            name = error.args[0]
            raise DataError(f"the sample has no field '{name}'. {suggest(name, map(str, sample))}") from None

    def _named(self, sample: Any) -> Mapping[str, Any]:
        """A sample as a mapping by field. It may be a list in input order, or the bare value of the only field."""
        if isinstance(sample, Mapping):
            return sample
        fits = isinstance(sample, list | tuple) and len(sample) == len(self.names)
        if len(self.names) == 1 and not (fits and _nesting(sample) > self.levels[self.names[0]]):
            return {self.names[0]: sample}
        if not fits:
            expected = f"a dict, or a list of {len(self.names)} values in the order {', '.join(self.names)}"
            raise DataError(f"the sample is {reprlib.repr(sample)}; expected {expected}")
        return dict(zip(self.names, sample, strict=True))


def _nesting(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ndim
    if not isinstance(value, list | tuple | range):
        return 0
    return 1 + max(map(_nesting, value), default=0)


def _copy(value: Any, levels: int) -> Any:
    """A copy down to the numbers. What is not shaped as expected is left for `from_nested` to report."""
    if type(value) is list:
        if levels <= 1:
            return value.copy()
        if levels == 2 and set(map(type, value)) == {list}:
            return list(map(list.copy, value))
    elif isinstance(value, np.ndarray) and value.dtype != object:
        return value.copy()
    elif not levels or isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return value
    return list(value) if levels == 1 else [_copy(item, levels - 1) for item in value]
