"""`rgm inspect`."""

from typing import Any

import click

from rgm.cli.flags.common import data_options, related_options, threads_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import POSITIVE, command
from rgm.cli.terminal import say

VIEWS = ("layers", "data", "frames", "memory", "passes", "program")


@command
@model_options
@related_options
@data_options
@click.option(
    "--show",
    multiple=True,
    type=click.Choice([*VIEWS, "all"]),
    help="What to show. May be repeated. By default: layers, data, frames, memory and a summary of the passes.",
)
@click.option("--without_pass", multiple=True, metavar="NAME", help="Switch a pass off. May be repeated.")
@click.option(
    "--max_samples", type=POSITIVE, default=100_000, metavar="N", help="Count at most this many of a data set."
)
@click.option("--memory_budget", metavar="SIZE", help="Plan the first batch for this budget, as in 256MB.")
@threads_option
def inspect(
    model: ModelFlags, show: tuple[str, ...], without_pass: tuple[str, ...], max_samples: int, **opening: Any
) -> None:
    """Show a model's layers, its data, and how it is run."""
    opened = model.open(**opening, training=model.init_model_path is None or bool(opening["train_data"]))
    opened.inspect(show, without_passes=without_pass, max_samples=max_samples, write=say)
