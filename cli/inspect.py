"""`rgm inspect`."""

from __future__ import annotations

import click

from rgm.cli.flags import command
from rgm.cli.opening import ModelFlags
from rgm.cli.options import POSITIVE, data_options, model_options, threads_option
from rgm.cli.terminal import say

PARTS = ("layers", "data", "frames", "memory", "passes", "program")


@command
@model_options
@data_options
@click.option(
    "--show",
    multiple=True,
    type=click.Choice([*PARTS, "all"]),
    help="What to show. May be repeated. By default: layers, data, frames, memory and a summary of the passes.",
)
@click.option("--without_pass", multiple=True, metavar="NAME", help="Switch a pass off. May be repeated.")
@click.option(
    "--max_samples", type=POSITIVE, default=100_000, metavar="N", help="Count at most this many of a data set."
)
@click.option("--memory_budget", metavar="SIZE", help="Plan the first batch for this budget, as in 256MB.")
@threads_option
def inspect(
    model: ModelFlags,
    train_data: tuple[str, ...],
    dev_data: tuple[str, ...],
    test_data: tuple[str, ...],
    show: tuple[str, ...],
    without_pass: tuple[str, ...],
    max_samples: int,
    memory_budget: str | None,
    threads: int | None,
) -> None:
    """Show a model's layers, its data, and how it is run."""
    data = {"train_data": train_data, "dev_data": dev_data, "test_data": test_data}
    training = model.init_model_path is None or bool(train_data)
    opened = model.open(**data, training=training, threads=threads, memory_budget=memory_budget)
    opened.inspect(show, without_passes=without_pass, max_samples=max_samples, write=say)
