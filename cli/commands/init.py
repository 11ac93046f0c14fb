"""`rgm init`: draft a config for a data file."""

import shlex
from pathlib import Path
from typing import Any

import click

from rgm.cli.flags.parsing import PATH, command, switch
from rgm.cli.terminal import escape_controls, say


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
def init(file: Path, **options: Any) -> None:
    """Look at a data file, and write a config that trains on it.

    \b
      rgm init reviews.jsonl --label sentiment
    """
    from rgm.layers.config import drafting

    try:
        draft = drafting.init(file, **options)
    except drafting.ConfigNameError as error:
        raise click.UsageError(str(error)) from None
    say(draft.describe(escape_controls))
    say(f"\nWrote {draft.path}. Next:\n")
    say(f"  rgm train --config {shlex.quote(str(draft.path))} --save_dir model")
    say(f"  rgm predict --init_model_path model --input {shlex.quote(str(options['test_data'] or file))}")
