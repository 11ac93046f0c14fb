"""From a TOML table to a function's arguments. The function's own signature says which keys and values it takes."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from rgm import layers
from rgm.errors import suggest
from rgm.layers.base.activations import BaseActivation
from rgm.layers.base.attributes import ExtraAttr, ParamAttr
from rgm.layers.base.layer import Layer
from rgm.layers.config.toml_file import Table
from rgm.layers.mixed import Projection
from rgm.layers.poolings import BasePoolingType

Find = Callable[[Table, str, Any], Any]  # (table, key, a layer's name or an inline table) -> the layer

_NO_FIT = object()
_NOT_IN_TOML = ("evaluator", "step", "targetInlink", "is_generating")  # functions, or of no use without them
_EXPECTED: dict[Any, str] = {
    Layer: "a layer's name in quotes",
    Projection: 'a projection, as in { type = "full_matrix_projection", input = "x" }',
    BaseActivation: 'an activation, as in "tanh"',
    BasePoolingType: 'a pooling, as in "max"',
    ParamAttr: "a table, as in { initial_std = 0.1 }",
    ExtraAttr: "a table, as in { drop_rate = 0.1 }",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
}


def named(suffix: str) -> dict[str, Any]:
    """The vocabulary's classes of one family, by their short names: TanhActivation is 'tanh'."""
    names = [name for name in layers.__all__ if name.endswith(suffix) and not name.startswith(("Base", "Cudnn"))]
    return {name.removesuffix(suffix).lower(): getattr(layers, name) for name in names}


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, tuple[Any, bool]]:
    """For each, its type and whether it is required."""
    hints = get_type_hints(function.__init__ if inspect.isclass(function) else function)
    return {
        name: (hints.get(name, Any), parameter.default is parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and name not in _NOT_IN_TOML
    }


def takes(function: Callable[..., Any], name: str) -> bool:
    return name in _parameters(function)


def arguments(
    function: Callable[..., Any], table: Table, find: Find, *, given: Sequence[str] = (), extra: Sequence[str] = ()
) -> dict[str, Any]:
    """The caller supplies the arguments that are `given`, and reads the `extra` keys itself."""
    wanted = {name: parameter for name, parameter in _parameters(function).items() if name not in given}
    table.allow([*wanted, *extra])
    for name, (_, required) in wanted.items():
        if required and name not in table:
            table.refuse(None, f"the key '{name}' is missing")
    return {key: _Argument(table, key, find).read(hint) for key, (hint, _) in wanted.items() if key in table}


def construct(table: Table, key: str, kinds: Mapping[str, Any], find: Find) -> Any:
    """One of some classes, from its name alone or from a table with its `type` and its arguments."""
    if isinstance(table.get(key, str, dict), str):
        kind, inner = kinds[table.choice(key, kinds)], Table({}, (*table.keys, key), table.places)
    else:
        inner = table.table(key)
        kind = kinds[inner.choice("type", kinds)]
    with inner.stating():
        return kind(**arguments(kind, inner, find, extra=["type"]))


def _choices(hint: Any) -> Iterator[Any]:
    if get_origin(hint) in (Union, UnionType):
        yield from (choice for choice in get_args(hint) if choice is not NoneType)
    else:
        yield hint


def _in_words(hint: Any) -> str:
    origin = get_origin(hint)
    if origin is Literal:
        return " or ".join(f'"{choice}"' for choice in get_args(hint))
    if origin in (Sequence, list, tuple):
        return "a list of them" if get_args(hint)[0] not in (int, float) else "a list of numbers"
    return _EXPECTED.get(hint, "")


class _Argument:
    def __init__(self, table: Table, key: str, find: Find) -> None:
        self.table = table
        self.key = key
        self.find = find

    def read(self, hint: Any) -> Any:
        value = self.table.values[self.key]
        if (converted := self._convert(value, hint)) is _NO_FIT:
            expected = " or ".join(dict.fromkeys(filter(None, map(_in_words, _choices(hint))))) or "a plain value"
            self.table.refuse(self.key, f"{self.key} must be {expected}, not {value!r:.60}")
        return converted

    def _convert(self, value: Any, hint: Any) -> Any:
        attempts = (self._convert_to(value, choice) for choice in _choices(hint))
        return next((attempt for attempt in attempts if attempt is not _NO_FIT), _NO_FIT)

    def _convert_to(self, value: Any, hint: Any) -> Any:
        origin = get_origin(hint)
        if origin in (Sequence, list, tuple) and isinstance(value, list):
            items = [self._convert(item, get_args(hint)[0]) for item in value]
            return _NO_FIT if any(item is _NO_FIT for item in items) else items
        if hint in (Layer, Projection):
            is_projection = isinstance(value, dict) and str(value.get("type")).endswith(("_projection", "_operator"))
            fits = isinstance(value, str | dict) and is_projection == (hint is Projection)
            return self.find(self.table, self.key, value) if fits else _NO_FIT
        if hint in (BaseActivation, BasePoolingType) and isinstance(value, str | dict):
            kinds = named("Activation" if hint is BaseActivation else "Pooling")
            return construct(self.table, self.key, kinds, self.find)
        if hint in (ParamAttr, ExtraAttr) and isinstance(value, dict):
            inner = Table(value, (*self.table.keys, self.key), self.table.places)
            with inner.stating():
                return hint(**arguments(hint, inner, self.find))
        if hint is int and isinstance(value, str) and self.key in ("size", "num_classes") and value.isidentifier():
            return self.find(self.table, self.key, value).size
        if origin is Literal and isinstance(value, str) and value not in get_args(hint):
            self.table.refuse(self.key, f"{self.key} cannot be '{value}'. {suggest(value, get_args(hint))}")
        return value if _is_plain(value, str if origin in (Literal, os.PathLike) else hint) else _NO_FIT


def _is_plain(value: Any, hint: Any) -> bool:
    if type(value) in (int, float):
        return hint in (type(value), float, Any) and abs(value) < 2**63
    return type(value) in (str, bool) and hint in (type(value), Any)
