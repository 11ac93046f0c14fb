"""`rgm init`: draft a config for a data file."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from rgm.cli.flags.common import lookup_tables, related_options
from rgm.cli.flags.parsing import PATH, command, switch
from rgm.cli.terminal import say
from rgm.errors import UsageError


def _held_out(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _stated_kind(text: str) -> tuple[str, str]:
    column, equals, kind = text.rpartition("=")
    if not equals:
        raise click.BadParameter(f"it looks like zip=category, not {text!r}")
    return column, kind


@command
@click.argument("file", type=PATH)
@click.option("--label", multiple=True, metavar="NAME", help="A column to predict. Guessed only where that is plain.")
@switch("--next_step", help="Predict the label's value at the next step.")
@switch("--history", help="Predict each step's label from its other columns, and the earlier steps with theirs.")
@switch("--one_way", help="Let no step see a later one, so that the model can stream.")
@click.option(
    "--cell",
    metavar="NAME",
    help="In place of the GRU: lstm, gru, decay_gru, min_gru, lru, slstm, mamba2, gated_delta.",
)
@related_options
@click.option("--cutoff", metavar="NAME", help="A column of FILE. A sample sees only its events before that time.")
@click.option("--group_by", multiple=True, metavar="NAME", help="An id column that gathers rows; outermost first.")
@click.option("--order_by", multiple=True, metavar="NAME", help="A column that orders the rows of a sample.")
@click.option("--feed", multiple=True, metavar="NAME", help="Give the model a column that would be left out.")
@click.option("--drop", multiple=True, metavar="NAME", help="Keep a column from the model.")
@click.option(
    "--kind",
    multiple=True,
    type=_stated_kind,
    metavar="NAME=KIND",
    help="What a column holds: category, numbers, text, time, set or sequence.",
)
@click.option(
    "--held_out", type=_held_out, metavar="PART", help="The dev set: a fraction, last, or a time. By default 0.1."
)
@click.option("--dev_data", type=PATH, metavar="FILE", help="A dev set, in place of a held-out part.")
@click.option("--test_data", type=PATH, metavar="FILE", help="A test set.")
@click.option("--encoding", metavar="NAME", help="Of a file that is not Unicode, such as windows-1252.")
@click.option("--set", "overrides", multiple=True, metavar="data.KEY=VALUE", help="Such as data.day_first=true.")
@click.option("--output", "--config", "-o", type=PATH, metavar="FILE", help="By default NAME.toml, after the data.")
@switch("--overwrite", "--force", help="Replace the config if it exists.")
def init(file: Path, events: Sequence[str], join: Sequence[str], kind: Sequence[Any], **options: Any) -> None:
    """Look at a data file, and write a config that trains on it.

    \b
      rgm init reviews.jsonl --label sentiment
      rgm init stays.csv --label died --events measurements.parquet
    """
    from rgm.layers.config import drafting

    try:
        draft = drafting.init(file, events=events, join=lookup_tables(join), kind=dict(kind), **options)
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    tables = [*(f"--events={name}" for name in events), *(f"--join={name}" for name in join)]
    predicted = shlex.join(["--input", str(options["test_data"] or file), *tables])
    say(f"{draft}\n\nWrote {draft.path}. Next:\n")
    say(f"  rgm train --config {shlex.quote(str(draft.path))} --save_dir model")
    say(f"  rgm predict --init_model_path model {predicted}")
