"""Frozen dataclasses that map one to one to TOML tables and JSON objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from rgm.errors import ConfigError, suggest

_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def _choices(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _fits(value: Any, hint: Any) -> bool:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin is tuple:
        return isinstance(value, tuple) and all(_fits(item, inner[0]) for item in value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(k, inner[0]) and _fits(v, inner[1]) for k, v in value.items())
    if isinstance(value, bool):
        return hint is bool
    return isinstance(value, int | float) and abs(value) < 1e300 if hint is float else isinstance(value, hint)


def _in_words(hint: Any) -> str:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        return " or ".join(map(repr, inner))
    if origin is tuple:
        return f"a list, each item {_in_words(inner[0])}"
    return "a table of numbers" if origin is Mapping else _WORDS.get(hint, "a table")


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@dataclass(frozen=True)
class Description:
    """Checks its values against its annotations. Where a list is wanted, one string stands for a list of one."""

    def __post_init__(self) -> None:
        for key, hint in _hints(type(self)).items():
            value = getattr(self, key)
            if get_origin(hint) is tuple and isinstance(value, str | list):
                value = (value,) if isinstance(value, str) else tuple(value)
                object.__setattr__(self, key, value)
            if not any(_fits(value, choice) for choice in _choices(hint)):
                wanted = " or ".join(_in_words(choice) for choice in _choices(hint) if choice is not NoneType)
                raise self.refusal(f"{key} must be {wanted}, not {value!r:.60}")

    def refusal(self, problem: str) -> ConfigError:
        name = getattr(self, "name", None)
        return ConfigError(f"{type(self).__name__.lower()}{f' {name!r}' if name else ''}: {problem}")

    def to_json(self) -> dict[str, Any]:
        """The values that differ from their defaults."""
        values = {key.name: getattr(self, key.name) for key in fields(self) if getattr(self, key.name) != key.default}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    @classmethod
    def from_json(cls, table: Any) -> Self:
        what, keys = cls.__name__.lower(), {key.name: key.default for key in fields(cls)}
        if not isinstance(table, Mapping):
            raise ConfigError(f"a {what} must be a table of keys, not {table!r:.60}")
        for key in table:
            if key not in keys:
                raise ConfigError(f"a {what} has no key '{key}'. {suggest(str(key), keys)}")
        for key, default in keys.items():
            if default is MISSING and key not in table:
                raise ConfigError(f"a {what} needs the key '{key}'")
        return cls(**table)

    def refuse_unless(self, allowed: bool, keys: str, reason: str) -> None:
        """No option is silently ignored."""
        for key in self.to_json().keys() & keys.split() if not allowed else ():
            raise self.refusal(f"{key} is only for {reason}")
