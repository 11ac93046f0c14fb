"""`rgm quantize`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from rgm.cli.flags.common import memory_option, related_options, test_data_option, threads_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, command, switch
from rgm.cli.terminal import note, say
from rgm.errors import RgmError


@command
@model_options
@related_options
@click.option("--save_dir", "--output", type=PATH, metavar="DIR", help="A new or empty folder for the result.")
@click.option("--bits", type=int, default=8, metavar="8|4", help="The bits of a weight. By default, 8.")
@click.option(
    "--group_size",
    type=int,
    metavar="N",
    help="Rows that share a scale: 32, 64, 128, or -1 for all. By default, -1 with 8 bits and 64 with 4.",
)
@click.option(
    "--activations",
    type=click.Choice(["float32", "int8"]),
    default="float32",
    help="With int8, the inputs of products are rounded too, which is faster and a little less exact.",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help="Leave the parameters or layers of this name as floats, as in 'tags' or '*embedding*'. May be repeated.",
)
@test_data_option
@switch("--overwrite", help="Replace a checkpoint in --save_dir.")
@switch("--json", "as_json", help="Write the report as JSON.")
@threads_option
@memory_option
def quantize(
    model: ModelFlags,
    save_dir: Path | None,
    bits: int,
    group_size: int | None,
    activations: str,
    exclude: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
    **opening: Any,
) -> None:
    """Write a smaller, faster copy of a model, with weights of 8 or 4 bits.

    \b
    With test data, it also reports what that costs.
      rgm quantize --init_model_path model --save_dir model-int8 --activations int8
      rgm quantize --init_model_path model --save_dir model-int4 --bits 4 --test_data test.csv
    """
    if model.init_model_path is None or save_dir is None:
        raise click.UsageError("name a trained model with --init_model_path, and a new folder with --save_dir.")

    from rgm.quantization.formulas import chosen_form

    chosen_form(bits, group_size)  # before any long wait
    _check_destination(model.init_model_path, save_dir, overwrite)
    with redirect_stdout(sys.stderr):  # a config or a provider may print
        floats = model.open(**opening)
        quantized = floats.quantized(bits, group_size, exclude, activations=activations)
        report = quantized.quantization_report(None if floats.job.test is None else floats)
    quantized.save(save_dir)
    say(report.to_json() if as_json else str(report))
    note(f"Wrote {save_dir}")


def _check_destination(source: Path, folder: Path, overwrite: bool) -> None:
    """Refuse a folder that is in use, or whose writing would change the source model or its run."""
    from rgm.checkpoint import folders

    source, target = folders.resolve(source).resolve(), folder.resolve()
    of_a_run = all(each.name == folders.BEST or folders.position(each) is not None for each in (source, target))
    if target.is_relative_to(source) or (target.parent == source.parent and of_a_run):
        raise RgmError(f"--save_dir {folder} would change the source model. Choose a folder outside it.")
    if folder.is_file():
        raise RgmError(f"{folder} is a file, but --save_dir names a new folder.")
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        hint = ", or add --overwrite" if (folder / folders.MODEL).exists() else ""
        raise RgmError(f"{folder} is not empty. Choose a new folder{hint}.")
