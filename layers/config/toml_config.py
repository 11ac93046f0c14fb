"""Running a TOML config. It runs no code of the user's, and calls the same functions as a Python config."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import get_args

from rgm.layers import Layer, outputs
from rgm.layers.base.network import current
from rgm.layers.config.toml_arguments import arguments, construct
from rgm.layers.config.toml_file import Table, read_toml
from rgm.layers.config.toml_layers import Scope
from rgm.layers.config.toml_targets import TARGET_KEYS, Target
from rgm.layers.statements.read_data import Data, read_data
from rgm.layers.statements.settings import OPTIMISERS, settings
from rgm.readers import Field, Format
from rgm.readers.format import Kind

_FILES = ("train", "dev", "test", "events")
_FORMAT_KEYS = [key.name for key in fields(Format) if key.name != "kind"]
_FIELD_KEYS = [key.name for key in fields(Field) if key.name not in ("name", "target")]


def run_toml(path: Path, overrides: Sequence[str], text: str | None = None) -> None:
    """Add a TOML config's settings, data, layers, targets and evaluators to the open network."""
    top = read_toml(path, overrides, text)
    top.allow(["data", "inputs", "targets", "layers", "evaluators", "training", "outputs"])
    _read_settings(top.table("training"))  # first, so that a slip here is found before the data is read
    scope = Scope(_read_data(top), top.table("layers"))
    scope.add_layers()
    costs = [layer for layer in current().layers.values() if layer.is_cost and layer.scope.parent is None]
    predictions: list[Layer] = []
    targets = [table for table in top.table("targets").tables() if "input" in table or "prediction" in table]
    for position, table in enumerate(targets):
        with table.located():
            cost, prediction = Target(table, scope, f"{table.name}_" if position else "").add()
        scope.known[prediction.name] = prediction
        costs.append(cost)
        predictions.append(prediction)
    for table in top.table("targets").tables():
        if table not in targets and (table.name not in current().layers or any(key in table for key in TARGET_KEYS)):
            table.refuse(None, 'nothing predicts this target. Name the layer to predict it from: input = "NAME"')
    for table in top.table("evaluators").tables():
        scope.add_evaluator(table)
    named = [scope.find(top, "outputs", name) for name in top.names("outputs")]
    if not (costs or named):
        top.refuse(None, "there is nothing to learn. Add a table [targets.NAME] for the column to predict.")
    with top.located():
        outputs(*costs, *predictions, *named)


def _read_data(top: Table) -> Data:
    table = top.table("data")
    table.allow([*_FILES, "join", "held_out", "format", *_FORMAT_KEYS])
    described = [_field(each, target=False) for each in top.table("inputs").tables()]
    described += [_field(each, target=True) for each in top.table("targets").tables()]
    if not described:
        top.refuse(None, "there are no inputs. Add a table [inputs.NAME] for each column that the model reads.")
    kind = table.choice("format", get_args(Kind))
    with table.located():
        format = Format.from_json({"kind": kind, **table.without(*_FILES, "join", "held_out", "format")})
        files = {key: table.names(key) for key in _FILES}
        join = table.get("join", str | list[str] | Mapping[str, str | list[str]], default=None)
        return read_data(format, described, **files, join=join, held_out=table.values.get("held_out", 0.0))


def _field(table: Table, *, target: bool) -> Field:
    table.allow([*_FIELD_KEYS, *(TARGET_KEYS if target else ())])
    with table.located():
        return Field.from_json({"name": table.name, "target": target, **table.without(*TARGET_KEYS)})


def _read_settings(table: Table) -> None:
    def no_layers(table: Table, key: str, value: object) -> None:
        table.refuse(key, f"{key} cannot be {value!r:.60}")

    with table.located():
        values = arguments(settings, table, no_layers, given=["learning_method"], extra=["learning_method"])
        if "learning_method" in table:
            values["learning_method"] = construct(table, "learning_method", OPTIMISERS, no_layers)
        settings(**values)
