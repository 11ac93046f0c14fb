"""Checking plain values against type annotations, and storing dataclasses as JSON.

`Validator` is the one walk over annotations. Checkpoints, fields, formats and TOML configs all read through it.
"""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from rgm.errors import ConfigError, suggest

Numbered = Mapping[type, Sequence[Any]]  # for each type that is stored by number, its instances in order

NO_FIT: Any = object()
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}  # JSON has no number for them


class Validator:
    """Checks values against unions, literals, sequences, mappings and scalars. A bool is not a number.

    To add a type, a subclass overrides `convert` and extends `words`.

    Args:
        error: Makes the exception to raise, from its message.
    """

    bounds: ClassVar[tuple[float, float]] = (-1e300, 1e300)  # numbers lie strictly between these
    words: ClassVar[dict[Any, str]] = {
        bool: "true or false",
        int: "a whole number",
        float: "a number",
        str: "text in quotes",
        dict: "a table",
    }

    def __init__(self, error: Callable[[str], Exception] = ConfigError) -> None:
        self.error = error

    def read(self, hint: Any, value: Any, place: str) -> Any:
        """Return `value` as the type `hint`, or raise an error that starts with `place`.

        A union takes its first member that fits. A fault within a list or a mapping is reported at its own place.
        """
        if hint is str and isinstance(value, str):  # a shortcut, as a vocabulary may hold a million words
            return value
        for member in _members(hint):
            if (converted := self.convert(member, value, place)) is not NO_FIT:
                return converted
        raise self.error(f"{place} must be {self.expected(hint) or 'left out'}, not {reprlib.repr(value)}")

    def convert(self, hint: Any, value: Any, place: str) -> Any:
        """Return `value` as the type `hint`, which is not a union, or `NO_FIT`."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Sequence, list, tuple) and isinstance(value, list | tuple):
            hints = _item_hints(hint, len(value))
            if len(hints) != len(value):
                return NO_FIT
            items = [self.read(each, value[index], f"{place}[{index}]") for index, each in enumerate(hints)]
            return tuple(items) if origin is tuple else items
        if origin is Mapping and isinstance(value, Mapping):
            return {
                self.read(arguments[0], key, f"each key of {place}"): self.read(arguments[1], item, f"{place}.{key}")
                for key, item in value.items()
            }
        if hint in (int, float) and isinstance(value, (int, hint)) and not isinstance(value, bool):
            low, high = self.bounds
            if not low < value < high:
                raise self.error(f"{place} must be finite and within ±{high:.3g}, not {reprlib.repr(value)}")
            return value
        if origin is Literal:
            return value if isinstance(value, str) and value in arguments else NO_FIT
        return value if hint is Any or (hint in (bool, str, dict, NoneType) and isinstance(value, hint)) else NO_FIT

    def expected(self, hint: Any) -> str:
        """Say what `hint` accepts, as in 'a whole number or text in quotes'. Types without `words` are left out."""
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return " or ".join(filter(None, map(self.expected, arguments)))
        if origin is Literal:
            return " or ".join(map(repr, arguments))
        if origin is tuple and ... not in arguments:
            return f"a list of {len(arguments)}"
        if origin in (Sequence, list, tuple):
            item = self.expected(arguments[0])
            return f"a list, each item {item}" if item else "a list"
        return self.words.get(dict if origin is Mapping else hint, "")


class _JsonReader(Validator):
    """Also reads what `write` adds: dataclasses, infinities and numbered objects."""

    bounds = (-(2**63) - 1, 2**63)

    def __init__(self, numbered: Numbered) -> None:
        super().__init__()
        self.numbered = numbered

    def convert(self, hint: Any, value: Any, place: str) -> Any:
        if hint in self.numbered:
            return pick(self.numbered[hint], value, place)
        if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, dict):
            check_keys(hint, value, place)
            hints = field_hints(hint)
            return hint(**{name: self.read(hints[name], item, f"{place}.{name}") for name, item in value.items()})
        if hint is float and isinstance(value, str):
            return _INFINITIES.get(value, NO_FIT)
        if hint is float and isinstance(value, float):
            return NO_FIT if math.isnan(value) else value
        converted = super().convert(hint, value, place)
        return float(converted) if hint is float and converted is not NO_FIT else converted

    def expected(self, hint: Any) -> str:
        return super().expected(dict if is_dataclass(hint) else hint)


def read(hint: Any, value: Any, place: str, numbered: Numbered | None = None) -> Any:
    """Rebuild a value from parsed JSON that is not trusted. The inverse of `write`.

    A dataclass field that is absent takes its default, so that files outlive the addition of one.

    Args:
        hint: The type to read.
        value: The parsed JSON.
        place: What errors call the value, such as 'graph'.
        numbered: As for `write`.

    Raises:
        ConfigError: The JSON does not fit the type.
    """
    return _JsonReader(numbered or {}).read(hint, value, place)


def write(hint: Any, value: Any, numbered: Numbered | None = None) -> Any:
    """Convert a value to the lists, dicts and scalars that JSON holds.

    Args:
        hint: The value's type. Its only unions are of one type with None.
        value: The value.
        numbered: Types whose instances are stored as their index in a list, with those lists.
    """
    origin = get_origin(hint)
    if value is None:
        return None
    if origin in (Union, UnionType):
        (present,) = set(get_args(hint)) - {NoneType}
        return write(present, value, numbered)
    if numbered and hint in numbered:
        return numbered[hint].index(value)
    if is_dataclass(value):
        return {name: write(each, getattr(value, name), numbered) for name, each in field_hints(hint).items()}
    if origin is tuple:
        return [write(each, item, numbered) for each, item in zip(_item_hints(hint, len(value)), value, strict=True)]
    if origin is Mapping:
        return {key: write(get_args(hint)[1], item, numbered) for key, item in value.items()}
    if hint is float and math.isinf(value):
        return str(float(value))
    return hint(value) if hint in Validator.words else value


def pick(items: Sequence[Any], number: Any, place: str) -> Any:
    """Return `items[number]` for an index that is not trusted. An error starts with `place`."""
    if type(number) is not int or not 0 <= number < len(items):
        raise ConfigError(f"{place} must be a whole number below {len(items)}, not {reprlib.repr(number)}")
    return items[number]


def check_keys(kind: Any, given: Mapping[str, Any], place: str) -> None:
    """Refuse a key that is no field of the dataclass `kind`, and the absence of a field that has no default."""
    known = field_hints(kind)
    for key in given:
        if key not in known:
            raise ConfigError(f"{place} has no key '{key}'. {suggest(str(key), known)}")
    for field in fields(kind):
        if field.name not in given and field.default is MISSING and field.default_factory is MISSING:
            raise ConfigError(f"{place} needs the key '{field.name}'")


@cache
def field_hints(kind: Any) -> dict[str, Any]:
    """The type of each field of a dataclass, by name."""
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _item_hints(hint: Any, length: int) -> tuple[Any, ...]:
    arguments = get_args(hint)
    return arguments if get_origin(hint) is tuple and ... not in arguments else arguments[:1] * length
