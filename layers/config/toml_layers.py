"""The [layers] and [evaluators] of a TOML config. Each table is one call of a function of `rgm.layers`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from rgm.errors import suggest
from rgm.layers import (
    Layer,
    StaticInput,
    dropout_layer,
    embedding_layer,
    fc_layer,
    item_softmax,
    memory,
    print_layer,
    recurrent_group,
)
from rgm.layers.base.parts import add_layer
from rgm.layers.config.toml_arguments import arguments, takes
from rgm.layers.config.toml_file import Table
from rgm.layers.config.toml_types import EVALUATOR_TYPES, LAYER_TYPES, REFUSED
from rgm.layers.statements.read_data import Data
from rgm.ragged.nested import MAX_DEPTH


class Scope:
    """The layer tables of the top level or of one recurrent group, and the names that they can refer to.

    Those are the data's fields, and the layers above, in the same group or an enclosing one.
    """

    def __init__(self, data: Data, tables: Table, outer: Scope | None = None) -> None:
        self.data = data
        self.tables = tables
        self.known: ChainMap[str, Layer] = outer.known.new_child() if outer else ChainMap()
        self.later: set[str] = {*tables.values, *(outer.later if outer else ())}

    def add_layers(self) -> None:
        """Make a layer of each table, in the file's order."""
        for table in self.tables.tables():
            if table.name in self.data.encoding.input_types:
                table.refuse(None, f"'{table.name}' is already a field of the data. Give the layer another name.")
            if isinstance(layer := self._make(table, table.name), Layer):
                self.known[table.name] = layer
            elif layer is not None:
                table.refuse("type", "a projection is no layer. Write it as an inline table in a mixed layer's input.")
            self.later.discard(table.name)

    def add_evaluator(self, table: Table) -> None:
        """Add the evaluator that a table of [evaluators] describes."""
        function = EVALUATOR_TYPES[table.choice("type", EVALUATOR_TYPES)]
        with table.located():
            function(name=table.name, **arguments(function, table, self.find, given=["name"], extra=["type"]))

    def find(self, table: Table, key: str, value: Any) -> Any:
        """The layer or field that `value` names, or the layer of an inline table. Errors point at `key` of `table`."""
        if isinstance(value, dict):
            return self._make(table.inner(key, value), None)
        if value in self.known:
            return self.known[value]
        if value in self.data.encoding.input_types:
            return self.data.layer(value)
        if value in self.later:
            table.refuse(key, f"'{value}' is not made yet. Move it above, or read its previous step through a memory.")
        hint = suggest(value, [*self.known, *self.data.encoding.fields])
        table.refuse(key, f"there is no layer or input '{value}'. {hint}")

    def _make(self, table: Table, name: str | None) -> Any:
        function = LAYER_TYPES[table.choice("type", LAYER_TYPES)]
        with table.located():
            if advice := REFUSED.get(function.__name__):
                table.refuse("type", f"{function.__name__} cannot be used here. {advice}")
            if function is memory:
                return self._memory(table)
            layer = self._group(table, name) if function is recurrent_group else self._call(function, table, name)
            if rate := table.get("dropout", float, default=0):
                return dropout_layer(layer, rate, f"{name}_dropout" if name else name)
            return layer

    def _call(self, function: Callable[..., Any], table: Table, name: str | None) -> Any:
        """Call a layer function with a table's arguments, and apply its `vectors`, `prior`, `gaps` and `within`."""
        extra = ["type"]
        if takes(function, "name") and function not in (print_layer, item_softmax):
            extra += ["dropout", "within"]
        if function is embedding_layer:
            extra.append("vectors")
        if function in (fc_layer, item_softmax):
            extra.append("prior")
        values = arguments(function, table, self.find, given=["name"], extra=extra)
        if takes(function, "name"):
            values["name"] = name
        if "vectors" in table:
            source = table.get("input", str)
            values["param_attr"] = self.data.vectors(source, table.get("vectors", str), values.get("param_attr"))
        if "prior" in table:
            if isinstance(bias := values.get("bias_attr"), bool):
                table.refuse("prior", "prior is the start of the bias, so bias_attr must be a table or be left out")
            values["bias_attr"] = self.data.prior(table.get("prior", str), bias)
        if "gaps" in values and values["gaps"].name in self.data.encoding.fields:
            values["gaps"] = self.data.gaps(values["gaps"].name)
        if not (levels := table.get("within", int, default=0)):
            return function(**values)
        if not 0 < levels <= MAX_DEPTH or not isinstance(values.get("input"), Layer):
            table.refuse("within", f"within counts up to {MAX_DEPTH} outer levels of an input that is one layer")
        stepped = [key for key in ("input", "outcome", "gaps") if key in values]

        def make(*items: Layer) -> Any:
            return function(**values | dict(zip(stepped, items, strict=True)))

        return _within(levels, name, [values[key] for key in stepped], make)

    def _memory(self, table: Table) -> Layer:
        """A memory of the layer that `of` names. Its size defaults to the one in that layer's table."""
        source = table.get("of", str)
        stated = self.tables.table(source) if source in self.tables else table
        if "size" not in table and "size" in stated:
            table = Table({**table.values, "size": stated.values["size"]}, table.keys, table.places)
        return memory(source, **arguments(memory, table, self.find, given=["name"], extra=["type", "of"]))

    def _group(self, table: Table, name: str | None) -> Layer:
        """A recurrent group whose step is its own [layers]. Each output is also known as GROUP.OUTPUT."""
        table.allow(["type", "input", "static", "reverse", "output", "layers", "dropout"])
        stepped, static = table.names("input"), table.names("static")
        inner = Scope(self.data, table.table("layers"), self)
        if not inner.tables.values:
            table.refuse(None, f"a group needs the layers of its step, as tables [{'.'.join(table.keys)}.layers.NAME]")
        outputs = table.names("output") or [*inner.tables.values][-1:]

        def step(*links: Layer) -> list[Layer]:
            inner.known.update(zip([*stepped, *static], links, strict=True))
            inner.add_layers()
            return [inner.find(table, "output", output) for output in outputs]

        inputs = [self.find(table, "input", each) for each in stepped]
        inputs += [StaticInput(self.find(table, "static", each)) for each in static]
        results = recurrent_group(step, inputs, table.get("reverse", bool, default=False), name)
        results = results if isinstance(results, list) else [results]
        self.known.update({f"{name}.{output}": result for output, result in zip(outputs, results, strict=True)})
        return add_layer("group", name, results[:1], results[0].size, lambda _, value: value)


def _within(levels: int, name: str | None, inputs: Sequence[Layer], make: Callable[..., Layer]) -> Layer:
    """Make a layer inside `levels` recurrent groups, so that it starts afresh for each item of those outer levels."""
    if not levels:
        return make(*inputs)

    def step(*items: Layer) -> Layer:
        return _within(levels - 1, name, items, make)

    result: Layer = recurrent_group(step, inputs, name=f"{name}_level{levels}" if name else name)
    return result
