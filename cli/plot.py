"""`rgm plot`."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import click

from rgm.cli.flags import command, given
from rgm.cli.opening import ModelFlags
from rgm.cli.options import PATH, POSITIVE, model_options
from rgm.cli.terminal import note
from rgm.errors import RgmError


@command
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="[SAVE_DIR]...")
@click.option("--save_dir", type=PATH, metavar="DIR", help="A run, as another way to give SAVE_DIR.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Draw only this curve. May be repeated.")
@model_options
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
    runs += (save_dir,) if save_dir else ()
    if layer is None:
        runs += (model.init_model_path,) if model.init_model_path else ()
        for_curves = ("runs", "save_dir", "metrics", "init_model_path", "output")
        if unused := [flag for name, flag in given().items() if name not in for_curves]:
            raise click.UsageError(f"{unused[0]} is for drawing a layer: add --layer NAME.")
        if not runs:
            raise click.UsageError("name a run's folder, for its learning curves, or a --layer.")
    elif metrics or len(runs) + bool(model.init_model_path) > 1:
        raise click.UsageError("--layer draws one layer of one model, so it takes no --metric and no second run.")
    if importlib.util.find_spec("matplotlib") is None:
        raise RgmError("drawing needs matplotlib, which is rgm's extra 'plot'. Install it with: pip install matplotlib")

    from dataclasses import replace

    from rgm.cli.plot_canvas import canvas
    from rgm.cli.plot_curves import draw_curves
    from rgm.cli.plot_layer import draw_layer

    output = output or Path("curves.png" if layer is None else "layer.png")
    with canvas(output) as figure:
        if layer is None:
            draw_curves(figure, runs, metrics)
        else:
            draw_layer(figure, replace(model, init_model_path=runs[0]) if runs else model, layer, inputs, sample)
    note(f"Wrote {output}")
