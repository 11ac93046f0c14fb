"""`rgm predict`."""

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from rgm.cli.flags.common import memory_option, print_options, seed_option, threads_option
from rgm.cli.flags.model import ModelFlags, model_options
from rgm.cli.flags.parsing import POSITIVE, command
from rgm.cli.mpi import require_same_command, share_standard_input
from rgm.cli.terminal import CONTROLS, note, warn


@command
@model_options
@click.option("--input", "inputs", multiple=True, metavar="FILE", help="The samples. By default, standard input.")
@click.option("--layer", "layers", multiple=True, metavar="NAME", help="Add a layer's output. May be repeated.")
@click.option("--top", type=POSITIVE, metavar="N", help="Give the probabilities of only the N likeliest labels.")
@click.option("--batch_size", type=POSITIVE, metavar="N", help="Samples at a time. By default, as in training.")
@seed_option
@threads_option
@memory_option
@print_options
def predict(
    model: ModelFlags,
    inputs: tuple[str, ...],
    layers: tuple[str, ...],
    top: int | None,
    batch_size: int | None,
    seed: int | None,
    threads: int | None,
    memory_budget: int | None,
    **printing: Any,
) -> None:
    """Write a model's predictions as JSON Lines, one for each sample, in the order of the input.

    \b
    The input is laid out as the training data was, and needs no labels.
      rgm predict --init_model_path model --input new.csv
      rgm predict --init_model_path model --layer attention < new.jsonl
    """
    if not inputs and sys.stdin.isatty():
        raise click.UsageError("give the samples with --input FILE, or through a pipe. To type them, use --input -")

    require_same_command("predict")
    share_standard_input(inputs or ["-"])

    from rgm.inference.inputs import FileNames
    from rgm.metrics.reporters import Printer

    with redirect_stdout(sys.stderr):  # a config may print
        opened = model.open(seed=seed, threads=threads, memory_budget=memory_budget)
    if model.init_model_path is None:
        warn("there is no --init_model_path, so these are the predictions of a model that has learnt nothing.")
    opened.reporter = Printer(opened.job, note, printing["print_format"])
    settings = opened.job.settings
    size, tokens = (batch_size, None) if batch_size else (settings.batch_size, settings.batch_tokens)
    data = FileNames(inputs or ("-",))
    for records in opened.predict_batches(data, layers, top=top, batch_size=size, batch_tokens=tokens, **printing):
        sys.stdout.buffer.write(b"".join(map(_json_line, records)))
        sys.stdout.buffer.flush()


def _json_line(record: dict[str, Any]) -> bytes:
    """A record as one line of UTF-8 JSON, whatever the locale. Controls and other line ends are escaped."""
    text = json.dumps(record, ensure_ascii=False) + "\n"
    return CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
