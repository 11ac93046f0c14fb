"""`rgm plot`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rgm.cli.flags.common import related_options, test_data_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, POSITIVE, command, given_among, given_flags
from rgm.cli.terminal import note, warn

if TYPE_CHECKING:
    from rgm.model import Model


@command
@click.argument("runs", nargs=-1, type=click.Path(path_type=Path), metavar="[SAVE_DIR]...")
@click.option("--save_dir", type=PATH, metavar="DIR", help="A run, as another way to give SAVE_DIR.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Draw only this curve. May be repeated.")
@model_options
@related_options
@test_data_option
@click.option("--target", metavar="NAME", help="With --test_data, the target to draw. By default the first.")
@click.option("--layer", metavar="NAME", help="Draw this layer's values, in place of learning curves.")
@click.option("--input", "inputs", multiple=True, metavar="FILE", help="The data that holds the sample.")
@click.option("--sample", type=POSITIVE, default=1, metavar="N", help="Which sample, counted from 1.")
@click.option(
    "--output",
    type=PATH,
    metavar="FILE",
    help="A .png, .svg or .pdf file. By default curves.png, scores.png or layer.png.",
)
def plot(
    runs: tuple[Path, ...],
    save_dir: Path | None,
    metrics: tuple[str, ...],
    model: ModelFlags,
    test_data: tuple[str, ...],
    target: str | None,
    layer: str | None,
    inputs: tuple[str, ...],
    sample: int,
    output: Path | None,
) -> None:
    """Draw learning curves, a classifier's curves and confusion matrix, or a layer's values over a sample.

    \b
      rgm plot model
      rgm plot model --test_data test.csv
      rgm plot model --layer attention --input new.jsonl --sample 3
    """
    from rgm.inference.inputs import TableData
    from rgm.plots import plot_curves

    runs += tuple(path for path in (save_dir, model.init_model_path) if path)
    if layer is not None:
        _refuse("--layer", "test_data", "target")
        output = output or Path("layer.png")
        opened = _open(model, runs, metrics, "--layer draws one layer", threads=1)
        opened.plot(layer, TableData(inputs) if inputs else None, sample=sample, output=output)
    elif test_data:
        _refuse("--test_data", "inputs", "sample")
        output = output or Path("scores.png")
        opened = _open(model, runs, metrics, "--test_data draws the scores", test_data=test_data)
        opened.plot_scores(target=target, output=output)
    else:
        if target:
            raise click.UsageError("--target is for drawing scores: add --test_data FILE.")
        for_curves = ("runs", "save_dir", "metrics", "init_model_path", "output")
        if unused := [flag for name, flag in given_flags().items() if name not in for_curves]:
            raise click.UsageError(f"{unused[0]} is for drawing a layer: add --layer NAME.")
        if not runs:
            raise click.UsageError("name a run's folder, for its learning curves, or a --layer.")
        output = output or Path("curves.png")
        plot_curves(runs, metrics, output)
    note(f"Wrote {output}")


def _refuse(chosen: str, *others: str) -> None:
    """Refuse the flags of the arguments `others`, which do not go with the flag `chosen`."""
    if unused := given_among(others):
        raise click.UsageError(f"{unused[0]} is for another picture than {chosen}. Give one of them.")


def _open(model: ModelFlags, runs: tuple[Path, ...], metrics: tuple[str, ...], purpose: str, **opening: Any) -> "Model":
    """Open the one model that a picture is of. `purpose` starts the message that refuses a second."""
    if metrics or len(runs) > 1:
        raise click.UsageError(f"{purpose} of one model, so it takes no --metric and no second run.")
    opened = replace(model, init_model_path=runs[0] if runs else None).open(**opening)
    if not runs:
        warn("there is no --init_model_path, so this draws a model that has learnt nothing.")
    return opened
