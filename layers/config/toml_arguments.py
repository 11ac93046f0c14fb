"""Reading a TOML table as a function's arguments. The signature says which keys and values it takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, get_type_hints

from rgm.layers import BaseActivation, BasePoolingType, ExtraAttr, Layer, ParamAttr
from rgm.layers.base.network import PlacedError
from rgm.layers.config.toml_file import Table, TomlValidator
from rgm.layers.config.toml_types import ACTIVATIONS, POOLINGS
from rgm.layers.projections import Projection
from rgm.schema import NO_FIT

LayerFinder = Callable[[Table, str, Any], Any]  # (table, key, a layer's name or an inline table) -> the layer

_NOT_IN_TOML = ("evaluator", "step", "targetInlink", "is_generating")  # functions, or of no use without them


@cache
def _parameters(function: Callable[..., Any]) -> dict[str, tuple[Any, bool]]:
    """The parameters that TOML can give, by name, each with its type and whether it is required."""
    hints = get_type_hints(function.__init__ if inspect.isclass(function) else function)
    return {
        name: (hints.get(name, Any), parameter.default is parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and name not in _NOT_IN_TOML
    }


def takes(function: Callable[..., Any], name: str) -> bool:
    """Whether a function has a parameter of this name."""
    return name in _parameters(function)


def arguments(
    function: Callable[..., Any],
    table: Table,
    find: LayerFinder,
    *,
    given: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> dict[str, Any]:
    """Read a table as a function's keyword arguments. Unknown keys, missing keys and wrong types are refused.

    Args:
        function: The function or class to call.
        table: Its arguments.
        find: Turns a layer's name, or an inline table, into the layer.
        given: Parameters that the caller supplies, and so the table must not.
        extra: Keys that are no parameters, which the caller reads itself.
    """
    wanted = {name: parameter for name, parameter in _parameters(function).items() if name not in given}
    table.allow([*wanted, *extra])
    for name, (_, required) in wanted.items():
        if required:
            table.require(name)
    hints = {key: hint for key, (hint, _) in wanted.items() if key in table}
    return {key: _ArgumentReader(table, key, find).read(hint, table.values[key], key) for key, hint in hints.items()}


def construct(table: Table, key: str, kinds: Mapping[str, Any], find: LayerFinder) -> Any:
    """Make one of `kinds` from a key that holds its name alone, or a table with its `type` and its arguments."""
    if isinstance(table.get(key, str | dict), str):
        kind, inner = kinds[table.choice(key, kinds)], table.inner(key, {})
    else:
        inner = table.table(key)
        kind = kinds[inner.choice("type", kinds)]
    with inner.located():
        return kind(**arguments(kind, inner, find, extra=["type"]))


class _ArgumentReader(TomlValidator):
    """Reads one argument. To plain values it adds layers, projections, activations, poolings and attributes."""

    words = TomlValidator.words | {
        Layer: "a layer's name in quotes",
        Projection: 'a projection, as in { type = "full_matrix_projection", input = "x" }',
        BaseActivation: 'an activation, as in "tanh"',
        BasePoolingType: 'a pooling, as in "max"',
        ParamAttr: "a table, as in { initial_std = 0.1 }",
        ExtraAttr: "a table, as in { drop_rate = 0.1 }",
    }

    def __init__(self, table: Table, key: str, find: LayerFinder) -> None:
        super().__init__(partial(PlacedError, table.place(key)))
        self.table, self.key, self.find = table, key, find

    def convert(self, hint: Any, value: Any, place: str) -> Any:
        table, key = self.table, self.key
        if hint in (Layer, Projection) and isinstance(value, str | dict):
            # Told by its ending, so that a misspelt projection is still offered the nearest name.
            is_projection = isinstance(value, dict) and str(value.get("type")).endswith(("_projection", "_operator"))
            return self.find(table, key, value) if is_projection == (hint is Projection) else NO_FIT
        if hint in (BaseActivation, BasePoolingType) and isinstance(value, str | dict):
            return construct(table, key, ACTIVATIONS if hint is BaseActivation else POOLINGS, self.find)
        if hint in (ParamAttr, ExtraAttr) and isinstance(value, dict):
            inner = table.inner(key, value)
            with inner.located():
                return hint(**arguments(hint, inner, self.find))
        if hint is int and key in ("size", "num_classes") and isinstance(value, str) and value.isidentifier():
            return self.find(table, key, value).size
        return super().convert(hint, value, place)
