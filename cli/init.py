"""`rgm init`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from rgm.cli.flags import command, switch
from rgm.cli.options import PATH
from rgm.cli.terminal import printable, say
from rgm.errors import DataError


@command
@click.argument("file", type=PATH)
@click.option("--label", metavar="NAME", help="The column to predict. It is guessed only where that is plain.")
@click.option("--output", "--config", "-o", type=PATH, metavar="FILE", help="By default NAME.toml, after the data.")
@click.option("--dev_data", type=PATH, metavar="FILE", help="A dev set, in place of a held-out tenth.")
@click.option("--test_data", type=PATH, metavar="FILE", help="A test set.")
@click.option("--group_by", multiple=True, metavar="NAME", help="An id column that gathers rows; outermost first.")
@click.option("--order_by", multiple=True, metavar="NAME", help="A column that orders the rows of a sample.")
@click.option("--feed", multiple=True, metavar="NAME", help="Give the model a column that would be left out.")
@click.option("--encoding", metavar="NAME", help="Of a file that is not Unicode, such as windows-1252.")
@switch("--next_step", help="Predict the label's value at the next step.")
@switch("--overwrite", "--force", help="Replace the config if it exists.")
def init(
    file: Path,
    label: str | None,
    output: Path | None,
    dev_data: Path | None,
    test_data: Path | None,
    group_by: tuple[str, ...],
    order_by: tuple[str, ...],
    feed: tuple[str, ...],
    encoding: str | None,
    next_step: bool,
    overwrite: bool,
) -> None:
    """Look at a data file, and write a config that trains on it.

    \b
      rgm init reviews.jsonl --label sentiment
    """
    output = output or Path(f"{Path(file.name.removesuffix('.gz')).stem or 'model'}.toml")
    if output.suffix.lower() != ".toml":
        raise click.UsageError(f"the config is TOML, so its name must end in .toml, not '{output}'.")
    if output.exists() and not overwrite:
        raise click.ClickException(f"{output} exists. Name another file with --output, or replace it with --overwrite.")
    files = {role: path for role, path in (("train", file), ("dev", dev_data), ("test", test_data)) if path}
    if lost := next((path for path in files.values() if not path.is_file()), None):
        raise click.ClickException(f"there is no data file '{lost}'.")

    from rgm.layers.config.drafting.columns import survey
    from rgm.layers.config.drafting.roles import Wishes, make_plan
    from rgm.layers.config.drafting.writing import write_config
    from rgm.readers import detect_format, read_records

    format = detect_format(file, encoding)
    columns = survey(record for _, record in read_records(file, format))
    try:
        plan = make_plan(format, columns, Wishes(label, group_by, order_by, feed, next_step))
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(write_config(plan, {role: _seen_from(output, path) for role, path in files.items()}), "utf-8")

    extent = "" if all(column.is_complete for column in columns.values()) else " in its first part"
    say(f"{file}: {format.kind}, {plan.samples:,} samples{extent}\n")
    rows = [(printable(name), printable(columns[name].describe()), role) for name, role in plan.roles.items()]
    widths = [max(len(row[position]) for row in rows) for position in range(2)]
    for name, found, role in rows:
        say(f"  {name:{widths[0]}}  {found:{widths[1]}}  {role}")
    say(f"\nWrote {output}. Next:\n")
    say(f"  rgm train --config {shlex.quote(str(output))} --save_dir model")
    say(f"  rgm predict --init_model_path model --input {shlex.quote(str(test_data or file))}")


def _seen_from(config: Path, data: Path) -> str:
    """A path that was given as relative stays so, and the config can move together with its data."""
    return (
        str(data) if data.is_absolute() else os.path.relpath(data.parent.resolve() / data.name, config.parent.resolve())
    )
