"""`rgm export`."""

from pathlib import Path

import click

from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, command
from rgm.cli.terminal import note


@command
@model_options
@click.option(
    "--format",
    "kind",
    type=click.Choice(["legacy", "onnx"]),
    help="The original trainer's files, or one file for ONNX Runtime. By default onnx if --output ends in .onnx.",
)
@click.option("--output", "--save_dir", type=PATH, required=True, help="A new or empty folder, or the ONNX file.")
def export(model: ModelFlags, kind: str | None, output: Path | None) -> None:
    """Write a model in another format, such as ONNX.

    \b
      rgm export --init_model_path model --format=onnx --output model.onnx
      rgm export --init_model_path model --format=legacy --output model-legacy
    """
    if model.init_model_path is None or output is None:
        raise click.UsageError("name a trained model with --init_model_path, and where to write it with --output.")
    opened = model.open()
    try:
        opened.export(output, kind)
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from None
    if opened.parameters.quantized:
        note("This format holds only floats, so the quantised parameters are written as the floats they stand for.")
    count = len(opened.parameters)
    note(f"Wrote {count} parameters to {output}" if output.is_dir() else f"Checked and wrote {output}")
