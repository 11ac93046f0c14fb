"""Drafting a config for some data, as `rgm init` does.

`survey` reads the columns, `outline` decides their kinds and roles and checks that by reading the data, `recipe`
chooses a model for the resulting `task`, and `writing` and `describing` put it all into TOML and into words.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rgm.errors import ConfigError, DataError, UsageError
from rgm.files import replacing
from rgm.layers.base.directions import CellName
from rgm.layers.config.drafting.choices import Choices, StatedKind, format_settings
from rgm.layers.config.drafting.describing import describe
from rgm.layers.config.drafting.draft import Draft
from rgm.layers.config.drafting.outline import find_outline
from rgm.layers.config.drafting.writing import file_keys, write_config
from rgm.layers.config.toml_file import Overrides, written_overrides
from rgm.readers.corpus_reader import Related
from rgm.readers.splits import HeldOut
from rgm.readers.table_inputs import Tables, listed
from rgm.spec.options import as_names

__all__ = ["Draft", "draft_in_memory", "init"]


def init(
    file: Tables,
    label: str | Sequence[str] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    dev_data: Tables = None,
    test_data: Tables = None,
    held_out: HeldOut | None = None,
    events: Tables = None,
    join: Any = None,
    cutoff: str | None = None,
    group_by: str | Sequence[str] = (),
    order_by: str | Sequence[str] = (),
    feed: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    kind: Mapping[str, StatedKind] | None = None,
    encoding: str | None = None,
    overrides: Overrides = (),
    next_step: bool = False,
    history: bool = False,
    one_way: bool = False,
    cell: CellName | None = None,
    overwrite: bool = False,
) -> Draft:
    """Look at some data, and write a TOML config that trains on it. The arguments are the flags of `rgm init`.

    A config can name only files, so give any data frames to `from_config` as well.

    Args:
        file: The training data: a file, whose format is detected, a folder of Parquet parts, or a data frame.
        label: The column to predict, or several. It is guessed only where that is plain.
        output: The config to write. By default NAME.toml in the working directory, after the data file.
        dev_data: Validation data, in place of a held-out part of the training data.
        test_data: Test data.
        held_out: The part to validate on: a fraction, 'last', or a time such as '2024-06-01'. By default a tenth.
        events: The event table, where `file` has a row for each sample.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
        cutoff: A column of `file`. A sample sees only its events before that time.
        group_by: The id columns that gather rows into samples, outermost first. Guessed by default.
        order_by: The columns that order the rows of a sample. Guessed by default.
        feed: Columns to give the model that would otherwise be left out.
        drop: Columns to keep from the model.
        kind: By column, what it holds: 'category', 'numbers', 'text' or 'time', or 'set' or 'sequence' for its lists
            or for the rows that it gathers.
        encoding: The encoding of a file that is not Unicode, such as 'windows-1252'.
        overrides: Keys of [data] that say how files are read, each as in 'data.day_first=true'.
        next_step: Whether to predict the label's value at the next step, from the steps so far.
        history: Whether to predict each step's label from its other columns and all earlier steps, labels included.
        one_way: Whether no step may see a later one, so that the model can stream.
        cell: A recurrent layer in place of the GRU, such as 'lstm', 'min_gru' or 'mamba2'.
        overwrite: Whether to replace the config if it exists.

    Returns:
        The config that was written, which serves wherever a path does.

    Raises:
        ConfigError: The arguments conflict, or the config cannot be written under that name.
        DataError: The data is missing, training would refuse it, or its columns give no model.

    Example:
        model = rgm.from_config(rgm.init("visits.csv", "admitted"))
    """
    if not (tables := listed(file, "training data")):
        raise DataError("there is no training data")
    config = _config_path(tables[0].data, output, overwrite)
    if dev_data is not None and held_out:
        raise UsageError("give --dev_data or --held_out, but not both.")
    files = file_keys(config, {"train": tables, "dev": dev_data, "test": test_data, "events": events}, join)
    choices = Choices(
        labels=as_names(label or ()),
        group_by=as_names(group_by),
        order_by=as_names(order_by),
        cutoff=cutoff,
        feed=as_names(feed),
        drop=as_names(drop),
        kinds=kind or {},
        next_step=next_step,
        history=history,
        one_way=one_way,
        cell=cell,
        held_out=held_out if dev_data is None else 0.0,
        settings={"encoding": encoding, **format_settings(written_overrides(overrides))},
    )
    outline = find_outline(tables, Related(listed(events, "events") or None, join), choices)
    text = write_config(outline, files)
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
        with replacing(config) as fresh:
            fresh.write_text(text, "utf-8")
    except OSError as error:
        raise ConfigError(f"{error.filename or config}: {error.strerror}") from None
    return describe(outline, tables, config, text)


def draft_in_memory(table: Tables, related: Related, choices: Choices) -> str:
    """The text of a config that names no files. The draft's warnings go to the log."""
    outline = find_outline(listed(table, "training data"), related, choices)
    for warning in outline.remarks.warnings:
        logging.getLogger("rgm").warning(warning)
    return write_config(outline, {})


def _config_path(data: object, output: str | os.PathLike[str] | None, overwrite: bool) -> Path:
    stem = Path(Path(data).name.removesuffix(".gz")).stem if isinstance(data, str | os.PathLike) else ""
    config = Path(output or f"{stem or 'model'}.toml")
    if config.suffix.lower() != ".toml":
        raise UsageError(f"the config is TOML, so its name must end in .toml, not '{config}'.")
    if config.exists() and not overwrite:
        raise ConfigError(f"{config} exists. Name another file with --output, or replace it with --overwrite.")
    return config
