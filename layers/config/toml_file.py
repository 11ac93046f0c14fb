"""Reading a TOML file into tables that check their values, and name their line in errors."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from rgm import schema
from rgm.errors import ConfigError, suggest
from rgm.layers.base.network import PlacedError, current

Keys = tuple[str, ...]
Overrides = Sequence[str] | Mapping[str, Any]

_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_DOTTED = rf"{_KEY}(?:\s*\.\s*{_KEY})*"
_LINE = re.compile(rf"\s*(?:\[\s*(?P<table>{_DOTTED})\s*\]\s*(?:#|$)|(?P<key>{_DOTTED})\s*=)")


def written_overrides(overrides: Overrides) -> list[str]:
    """Overrides as `--set` takes them. In a dict, the value None removes a key."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    return [f"{key}={'' if value is None else _as_toml(value)}" for key, value in overrides.items()]


def _as_toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value  # as a search over NumPy's numbers gives
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_toml(str(key))} = {_as_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def parse_override(override: str) -> tuple[Keys, Any]:
    """Split an override into its keys and its value. A value that is not valid TOML is taken as text.

    Args:
        override: As in 'layers.hidden.size=64', which gives (('layers', 'hidden', 'size'), 64).
    """
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not re.fullmatch(_DOTTED, key):
        raise ConfigError(f"an override looks like training.batch_size=8, not {override!r}")
    try:
        return _split_key(key), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return _split_key(key), {"True": True, "False": False}.get(text, text)
    except (ValueError, RecursionError):
        raise ConfigError(f"--set {key}: the value is nested too deeply, or is too long a number") from None


def _split_key(dotted: str) -> Keys:
    return tuple(key.strip("\"'") for key in re.findall(_KEY, dotted))


def read_toml(path: Path, overrides: Sequence[str], text: str | None = None) -> Table:
    """Parse a file or its `text`, apply the overrides, and return its top table. An empty override removes its key."""
    try:
        text = path.read_text("utf-8-sig") if text is None else text
        values = tomllib.loads(text)
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text, as TOML must be") from None
    except (ValueError, RecursionError) as error:
        place, shown = str(path), ""
        if line := re.search(r"at line (\d+)", str(error)):
            place, shown = f"{path}:{line[1]}", "\n    " + str(text).split("\n")[int(line[1]) - 1].strip()
        raise ConfigError(f"{place}: this is not valid TOML: {error}{shown}") from None
    places = {(): str(path)} | {keys: f"{path}:{line}" for keys, line in reversed(list(_key_lines(text)))}
    for override in overrides:
        keys, value = parse_override(override)
        place, table = f"--set {override}", values
        for depth, key in enumerate(keys[:-1], 1):
            if key not in table and (hint := suggest(key, table)).startswith("Did"):
                raise PlacedError(place, f"{path} has no table '{key}'. {hint}")
            places.setdefault(keys[:depth], place)
            table = table.setdefault(key, {})
            if not isinstance(table, dict):
                raise PlacedError(place, f"'{key}' is not a table in {path}")
        places[keys], table[keys[-1]] = place, value
        if value == "":
            del table[keys[-1]]
    return Table(values, (), places)


def _key_lines(text: str) -> Iterator[tuple[Keys, int]]:
    """The line of each table and key, which `tomllib` does not tell. It is approximate, and only serves messages."""
    table: Keys = ()
    for number, line in enumerate(text.split("\n"), 1):
        if found := _LINE.match(line):
            table = _split_key(found["table"]) if found["table"] else table
            keys = table + _split_key(found["key"] or "")
            yield from ((keys[:depth], number) for depth in range(1, len(keys) + 1))


class TomlValidator(schema.Validator):
    """A validator for TOML's values, whose numbers must fit in 64 bits."""

    bounds = (-(2**63), 2**63)


@dataclass(frozen=True)
class Table:
    """A TOML table, with the place of each key for error messages."""

    values: dict[str, Any]
    keys: Keys  # that lead to it from the top table
    places: dict[Keys, str]  # for the whole file: 'FILE:LINE', or the override that set the key

    def __contains__(self, key: str) -> bool:
        return key in self.values

    @property
    def name(self) -> str:
        return self.keys[-1]

    def place(self, key: str | None = None) -> str:
        """Where a key or the table itself is, as in 'model.toml:12: [layers.hidden]'."""
        keys = self.keys if key is None else (*self.keys, key)
        line = next(self.places[keys[:depth]] for depth in range(len(keys), -1, -1) if keys[:depth] in self.places)
        return f"{line}: [{'.'.join(self.keys)}]" if self.keys else line

    def refuse(self, key: str | None, problem: str) -> NoReturn:
        """Raise a `ConfigError` at a key's line, or at the table's."""
        raise PlacedError(self.place(key), problem)

    def allow(self, known: Collection[str]) -> None:
        """Refuse any key that is not `known`."""
        for key in self.values:
            if key not in known:
                self.refuse(key, f"there is no key '{key}' here. {suggest(key, known)}")

    def require(self, key: str) -> None:
        """Refuse the table if it lacks this key."""
        if key not in self:
            self.refuse(None, f"the key '{key}' is missing")

    def get(self, key: str, hint: Any, default: Any = ...) -> Any:
        """The key's value, checked against a type such as `int | list[int]`. Without a default it is required."""
        if key not in self and default is not ...:
            return default
        self.require(key)
        return TomlValidator(partial(PlacedError, self.place(key))).read(hint, self.values[key], key)

    def choice(self, key: str, known: Collection[str]) -> Any:
        """The value of a required key, which must be one of `known`."""
        if (value := self.get(key, str)) not in known:
            self.refuse(key, f"{key} cannot be '{value}'. {suggest(value, known)}")
        return value

    def names(self, key: str) -> list[str]:
        """The key's string or strings, as a list. An absent key gives none."""
        value = self.get(key, str | list[str], default=[])
        return [value] if isinstance(value, str) else value

    def table(self, key: str) -> Table:
        """The table under a key. An absent key gives an empty one."""
        return self.inner(key, self.get(key, dict, default={}))

    def inner(self, key: str, values: dict[str, Any]) -> Table:
        """A table of these values, whose place is that of a key."""
        return Table(values, (*self.keys, key), self.places)

    def tables(self) -> list[Table]:
        """Every value, each as a table."""
        return [self.table(key) for key in self.values]

    def without(self, *keys: str) -> dict[str, Any]:
        """The values of all other keys."""
        return {key: value for key, value in self.values.items() if key not in keys}

    @contextmanager
    def located(self) -> Iterator[None]:
        """Give this table's place to the layers that are made within, and to errors that have none.

        An error moves to the line of the first key that its message mentions.
        """
        try:
            with current().at(self.place()):
                yield
        except ConfigError as error:
            if isinstance(error, PlacedError) and error.place != self.place():
                raise
            problem = getattr(error, "problem", str(error))
            self.refuse(next((word for word in re.findall(r"\w+", problem) if word in self.values), None), problem)
