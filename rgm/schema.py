"""Dataclasses as what JSON can hold, and back, guided by their annotations. Reading trusts nothing."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from rgm.errors import ConfigError, suggest
from rgm.frames.groups import Group

INFINITIES = {"inf": math.inf, "-inf": -math.inf}  # JSON has no number for them
WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "an object"}


def write(hint: Any, value: Any, groups: Sequence[Group] = ()) -> Any:
    """A value of the type `hint`. A group is written as its place in `groups`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if value is None:
        return None
    if origin in (Union, UnionType):
        return write(_present(hint), value, groups)
    if hint is Group:
        return groups.index(value)
    if is_dataclass(value):
        return {name: write(each, getattr(value, name), groups) for name, each in _hints(hint).items()}
    if origin is tuple:
        return [write(each, item, groups) for each, item in zip(_items(hint, len(value)), value, strict=True)]
    if origin is Mapping:
        return {key: write(arguments[1], item, groups) for key, item in value.items()}
    if hint is float and math.isinf(value):
        return str(float(value))
    return hint(value) if hint in WORDS else value


def read(hint: Any, value: Any, place: str, groups: Sequence[Group] = ()) -> Any:
    """The reverse of `write`. Errors name the `place`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if hint is Group:
        return pick(groups, value, place)
    if is_dataclass(hint):
        return _record(hint, read(dict, value, place), place, groups)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in arguments else read(_present(hint), value, place, groups)
    if origin is Literal:
        _require(value in arguments, place, f"one of {', '.join(map(str, arguments))}", value)
        return value
    if origin is tuple:
        _require(isinstance(value, list), place, "a list", value)
        hints = _items(hint, len(value))
        _require(len(hints) == len(value), place, f"a list of {len(hints)}", value)
        return tuple(read(each, value[at], f"{place}[{at}]", groups) for at, each in enumerate(hints))
    if origin is Mapping:
        items = read(dict, value, place).items()
        return {key: read(arguments[1], item, f"{place}.{key}", groups) for key, item in items}
    return _scalar(hint, value, place)


def pick(items: Sequence[Any], number: Any, place: str) -> Any:
    _require(type(number) is int and 0 <= number < len(items), place, f"a whole number below {len(items)}", number)
    return items[number]


def _scalar(hint: Any, value: Any, place: str) -> Any:
    if type(value) is int:
        _require(-(2**63) <= value < 2**63, place, "within 64 bits", value)
    if hint is float and type(value) in (int, str):
        value = float(value) if type(value) is int else INFINITIES.get(value, value)
    _require(type(value) is hint and value == value, place, WORDS[hint], value)
    return value


def _record(kind: Any, given: dict[str, Any], place: str, groups: Sequence[Group]) -> Any:
    """A field that is absent takes its default, so that files outlive the addition of one."""
    hints = _hints(kind)
    for name in given.keys() - hints.keys():
        raise ConfigError(f"{place} has an unknown key {name!r}. {suggest(name, hints)}")
    for each in fields(kind):
        if each.name not in given and each.default is MISSING and each.default_factory is MISSING:
            raise ConfigError(f"{place} has no '{each.name}'")
    return kind(**{name: read(hints[name], value, f"{place}.{name}", groups) for name, value in given.items()})


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, localns={"Group": Group})
    return {each.name: hints[each.name] for each in fields(kind)}


def _present(optional: Any) -> Any:
    (hint,) = set(get_args(optional)) - {NoneType}
    return hint


def _items(hint: Any, count: int) -> tuple[Any, ...]:
    arguments = get_args(hint)
    return arguments[:1] * count if arguments[-1] is ... else arguments


def _require(condition: bool, place: str, wanted: str, value: Any) -> None:
    if not condition:
        raise ConfigError(f"{place} must be {wanted}, not {reprlib.repr(value)}")
