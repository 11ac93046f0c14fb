"""`rgm explain`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from rgm.cli.flags.common import memory_option, related_options, threads_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, POSITIVE, command, given_among
from rgm.cli.terminal import note, say, warn


@command
@model_options
@related_options
@click.option("--input", "inputs", multiple=True, required=True, metavar="FILE", help="The samples.")
@click.option("--id", metavar="ID", help="The sample to explain. Without it, say which fields matter over the data.")
@click.option("--target", metavar="NAME", help="The prediction to explain. By default the first.")
@click.option("--label", metavar="NAME", help="The class. By default the positive one, or else the likeliest.")
@click.option("--by", type=click.Choice(["field", "group", "event", "value"]), help="What a row of the table is.")
@click.option("--top", type=POSITIVE, default=10, metavar="N", help="How many rows to show.")
@click.option("--output", type=PATH, metavar="FILE", help="A .csv or .parquet table, or a .png, .svg or .pdf picture.")
@click.option("--max_samples", type=POSITIVE, default=200, metavar="N", help="Without --id, use so many samples.")
@threads_option
@memory_option
def explain(
    model: ModelFlags,
    inputs: tuple[str, ...],
    id: str | None,
    target: str | None,
    label: str | None,
    by: str | None,
    top: int,
    output: Path | None,
    max_samples: int,
    threads: int | None,
    memory_budget: int | None,
) -> None:
    """Say how much each field and event moved one prediction, or which fields matter over a data set.

    \b
      rgm explain --init_model_path model --input customers.csv --id c17 --output why.png
      rgm explain --init_model_path model --input customers.csv
    """
    from rgm.debug.text import escaped, tabulate
    from rgm.inference.inputs import TableData

    if id is None and (unused := given_among(("by", "top", "output"))):
        raise click.UsageError(f"{unused[0]} is for one sample: add --id.")
    if id is not None and given_among(("max_samples",)):
        raise click.UsageError("--max_samples is for a data set: leave out --id.")
    with redirect_stdout(sys.stderr):  # a config may print
        opened = model.open(threads=threads, memory_budget=memory_budget)
    if model.init_model_path is None:
        warn("there is no --init_model_path, so this explains a model that has learnt nothing.")
    if id is None:
        sizes = opened.explain_fields(TableData(inputs), target=target, label=label, max_samples=max_samples)
        rows = [(f"{size:.4g}", escaped(name)) for name, size in sizes.items()]
        say("\n".join(tabulate(("moves it by, on average", "field"), rows)))
        return
    explanation = opened.explain(TableData(inputs), id, target=target, label=label)
    views = [by] if by else ["field", "event"]
    say("\n\n".join([explanation.heading, *(explanation.table(view, top) for view in views)]))
    if output:
        explanation.write(output, by or "event")
        note(f"Wrote {output}")
