"""Writing an outline as a commented TOML config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rgm.errors import DataError
from rgm.layers.config.drafting.describing import state_task
from rgm.layers.config.drafting.outline import Outline
from rgm.layers.config.drafting.recipe import model_sections
from rgm.layers.config.drafting.sections import Section, comment, field_keys
from rgm.readers.table_inputs import Tables, listed

_HEADING = "Written by `rgm init`. Try another value without editing, as in --set training.batch_size=16"
_REMARKS = {
    "held_out": "the dev set",
    "group_by": "rows that agree here are one sample",
    "cutoff": "a sample sees only the events before this",
    "window": "the rows of one window are a set",
    "per": "one for all of its rows",
    "min_count": "rarer words count as unknown",
    "optional": "cells may be blank",
    "missing": "these count as blank",
    "flag_blanks": "the model is told which",
}


def file_keys(config: Path, tables: Mapping[str, Tables], join: Any) -> dict[str, Any]:
    """The keys of [data] that name files. Data frames are passed over, and a file that does not exist is refused."""

    def paths(given: Tables) -> list[str]:
        files = [Path(each.data) for each in listed(given) if isinstance(each.data, str | os.PathLike)]
        if missing := [file for file in files if not file.exists()]:
            raise DataError(f"there is no data file '{missing[0]}'.")
        return [_path_from(config, file) for file in files]

    lookups = join if isinstance(join, Mapping) else {"": join}  # by the column of their ids, or '' if it is not named
    joined = {column: found for column, given in lookups.items() if (found := paths(given))}
    keys: dict[str, Any] = {use: paths(given) for use, given in tables.items()}
    keys["join"] = joined[""] if joined.keys() == {""} else joined
    return {key: value for key, value in keys.items() if value}


def _path_from(config: Path, data: Path) -> str:
    """A data file's path for the config. A relative one stays so, so that the two can move together."""
    if data.is_absolute():
        return str(data)
    return os.path.relpath(data.parent.resolve() / data.name, config.parent.resolve())


def write_config(outline: Outline, files: Mapping[str, Any]) -> str:
    """The config's text. `files` is what `file_keys` gave."""
    layout = outline.format.to_json()
    held_out = {"held_out": outline.held_out} if outline.held_out else {}
    keys = {**files, **held_out, "format": layout.pop("kind"), **layout}
    used = {*outline.format.order_by, outline.format.id}
    left_out = [f"'{each.name}' is left out: {why}." for each, why in outline.left_out.items() if each.name not in used]
    parts = [
        "\n".join(map(comment, [state_task(outline), _HEADING])),
        Section("data", keys, ["Paths start from this file's folder."], _REMARKS),
        "\n".join(map(comment, left_out)),
        *(Section(f"inputs.{each.name}", field_keys(each.field), remarks=_REMARKS) for each in outline.task.inputs),
        *model_sections(outline.task),
    ]
    return "\n\n".join(str(part) for part in parts if part) + "\n"
