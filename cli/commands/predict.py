"""`rgm predict`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from rgm.cli.flags.common import memory_option, print_options, related_options, seed_option, threads_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import PATH, POSITIVE, command, switch
from rgm.cli.mpi import require_same_command, share_standard_input
from rgm.cli.state import StateFlags, state_options
from rgm.cli.terminal import note, warn


@command
@model_options
@related_options
@click.option("--input", "inputs", multiple=True, metavar="FILE", help="The samples. By default, standard input.")
@click.option(
    "--output", type=PATH, metavar="FILE", help="A .jsonl, .csv or .parquet file, in place of standard output."
)
@switch("--last", help="Give only the prediction after each sample's last step.")
@click.option("--layer", "layers", multiple=True, metavar="NAME", help="Add a layer's output. May be repeated.")
@click.option("--top", type=POSITIVE, metavar="N", help="Give the probabilities of only the N likeliest labels.")
@click.option("--batch_size", type=POSITIVE, metavar="N", help="Samples at a time. It changes no prediction.")
@state_options
@seed_option
@threads_option
@memory_option
@print_options
def predict(
    model: ModelFlags,
    inputs: tuple[str, ...],
    output: Path | None,
    last: bool,
    layers: tuple[str, ...],
    top: int | None,
    batch_size: int | None,
    state: StateFlags,
    seed: int | None,
    threads: int | None,
    memory_budget: int | None,
    **printing: Any,
) -> None:
    """Write a model's predictions in the order of the input: as JSON Lines, one for each sample, or as a table.

    \b
    The input is laid out as the training data was, and needs no labels.
      rgm predict --init_model_path model --input new.csv
      rgm predict --init_model_path model --input customers.csv --events orders.parquet --output scores.csv
      rgm predict --init_model_path model --layer attention < new.jsonl
      rgm predict --init_model_path model --state customers.state --input last_night.csv
    """
    state.check()
    if not inputs and not state.forget and sys.stdin.isatty():
        raise click.UsageError("give the samples with --input FILE, or through a pipe. To type them, use --input -")

    require_same_command("predict")
    share_standard_input(inputs or ["-"])

    from rgm.inference.inputs import TableData
    from rgm.inference.prediction import file_kind
    from rgm.metrics.reporters import Printer

    if output:
        file_kind(output)  # before the model is opened, which may take a while

    with redirect_stdout(sys.stderr):  # a config may print
        opened = model.open(seed=seed, threads=threads, memory_budget=memory_budget)
    if model.init_model_path is None:
        warn("there is no --init_model_path, so these are the predictions of a model that has learnt nothing.")
    if state.path:
        state.run(opened, inputs, output, layers, top)
        return
    opened.reporter = Printer(opened.job, note, printing["print_format"])
    data, options = TableData(inputs or "-"), {"top": top, "last": last, "batch_size": batch_size, **printing}
    if output:
        opened.predict_to_file(data, output, layers, **options)
        note(f"Wrote {output}.")
        return
    for lines in opened.predict_lines(data, layers, **options):
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
