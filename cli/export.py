"""`rgm export`."""

from __future__ import annotations

from pathlib import Path

import click

from rgm.cli.flags import command
from rgm.cli.opening import ModelFlags
from rgm.cli.options import PATH, model_options
from rgm.cli.terminal import note
from rgm.errors import RgmError


@command
@model_options
@click.option("--format", "kind", type=click.Choice(["legacy"]), default="legacy", help="The original trainer's files.")
@click.option("--output", "--save_dir", type=PATH, required=True, metavar="DIR", help="A new or empty folder.")
def export(model: ModelFlags, kind: str, output: Path | None) -> None:
    """Write a model's parameters in another format.

    \b
      rgm export --init_model_path model --format=legacy --output model-legacy
    """
    if model.init_model_path is None or output is None:
        raise click.UsageError("name a trained model with --init_model_path, and a folder with --output.")
    if output.exists() and any(output.iterdir()):
        raise RgmError(f"{output} is not empty; export into a new folder.")

    from rgm.checkpoint import export_legacy

    parameters = model.parameters(model.job())
    export_legacy(parameters, output)
    if parameters.quantized:
        note("This format holds only floats, so the quantised parameters are written as the floats they stand for.")
    note(f"Wrote {len(parameters)} parameters to {output}")
