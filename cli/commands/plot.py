"""`rgm plot`."""

from dataclasses import replace
from pathlib import Path

import click

from rgm.cli.flags.common import related_options
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, POSITIVE, command, given_flags
from rgm.cli.terminal import note, warn


@command
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="[SAVE_DIR]...")
@click.option("--save_dir", type=PATH, metavar="DIR", help="A run, as another way to give SAVE_DIR.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Draw only this curve. May be repeated.")
@model_options
@related_options
@click.option("--layer", metavar="NAME", help="Draw this layer's values, in place of learning curves.")
@click.option("--input", "inputs", multiple=True, metavar="FILE", help="The data that holds the sample.")
@click.option("--sample", type=POSITIVE, default=1, metavar="N", help="Which sample, counted from 1.")
@click.option(
    "--output", type=PATH, metavar="FILE", help="A .png, .svg or .pdf file. By default curves.png or layer.png."
)
def plot(
    runs: tuple[Path, ...],
    save_dir: Path | None,
    metrics: tuple[str, ...],
    model: ModelFlags,
    layer: str | None,
    inputs: tuple[str, ...],
    sample: int,
    output: Path | None,
) -> None:
    """Draw the learning curves of runs, or a layer's values over the tokens of a sample.

    \b
      rgm plot model
      rgm plot model --layer attention --input new.jsonl --sample 3
    """
    from rgm.inference.inputs import TableData
    from rgm.plots import plot_curves

    runs += tuple(path for path in (save_dir, model.init_model_path) if path)
    output = output or Path("curves.png" if layer is None else "layer.png")
    if layer is None:
        for_curves = ("runs", "save_dir", "metrics", "init_model_path", "output")
        if unused := [flag for name, flag in given_flags().items() if name not in for_curves]:
            raise click.UsageError(f"{unused[0]} is for drawing a layer: add --layer NAME.")
        if not runs:
            raise click.UsageError("name a run's folder, for its learning curves, or a --layer.")
        plot_curves(runs, metrics, output)
    else:
        if metrics or len(runs) > 1:
            raise click.UsageError("--layer draws one layer of one model, so it takes no --metric and no second run.")
        opened = replace(model, init_model_path=runs[0] if runs else None).open(threads=1)
        if not runs:
            warn("there is no --init_model_path, so this draws a model that has learnt nothing.")
        opened.plot(layer, TableData(inputs) if inputs else None, sample=sample, output=output)
    note(f"Wrote {output}")
