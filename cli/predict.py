"""`rgm predict`."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from rgm.cli.flags import command
from rgm.cli.opening import ModelFlags, open_data
from rgm.cli.options import POSITIVE, memory_option, model_options, print_options, seed_option, threads_option
from rgm.cli.ranks import current_ranks, require_same_command, share_standard_input
from rgm.cli.terminal import UNPRINTABLE, warn
from rgm.errors import DataError, SampleError

BATCH_SIZE = 64  # where the config states none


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
    print_layers: tuple[str, ...],
    print_gradients: tuple[str, ...],
    print_format: str,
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

    from rgm.cli.reporters import Printer
    from rgm.distributed import agreement
    from rgm.distributed.shares import Share
    from rgm.inference.decoding import Predictions, fields_of
    from rgm.readers.source import Batching
    from rgm.runtime.results import Result
    from rgm.training import company
    from rgm.training.options import Options

    with redirect_stdout(sys.stderr):  # a config may print
        job = model.job()
    if model.init_model_path is None:
        warn("there is no --init_model_path, so these are the predictions of a model that has learnt nothing.")
    graph, settings, seed = job.graph, job.settings, 1 if seed is None else seed
    predictions = Predictions(job, layers, top)
    fields = fields_of(graph, [*predictions.layers, *print_layers])
    if print_gradients:
        fields |= fields_of(graph, [*print_gradients, *graph.costs])
    printed = [*(name for name in graph.prints if fields_of(graph, [name]) <= fields), *print_layers]
    wanted = list(dict.fromkeys([*predictions.layers, *printed]))

    ranks = current_ranks()
    options = Options(seed=seed, threads=threads, memory_budget=memory_budget, print_gradients=print_gradients)
    company.require_same_job(ranks, job, options)
    agreement.require_same(ranks, {"their flags": {"layer": layers, "print_layers": print_layers, "top": top}})
    machine = company.machine_for(ranks, job, options, model.parameters(job, seed))
    printer = Printer(job, sys.stderr, print_format)
    tokens = None if batch_size else settings.batch_tokens
    batching = Batching(batch_size or settings.batch_size or (None if tokens else BATCH_SIZE), tokens)
    done = 0
    for whole in company.checked_batches(
        ranks, open_data(job, inputs or ["-"], fields=fields).batches(batching), "input"
    ):
        share = Share(ranks, whole, first=done)
        batch, numbers = share.batch, share.numbers  # by which sampling depends on neither batch size nor ranks
        try:
            if not batch:
                result = Result()
            elif print_gradients:
                result = machine.backward(
                    batch.fields, wanted, gradients=print_gradients, training=False, seed=seed, numbers=numbers
                )
            else:
                result = machine.forward(batch.fields, wanted, seed=seed, numbers=numbers)
            if (printed or print_gradients) and (shown := share.whole_result(result)):
                printer.printed(whole, {name: shown.values[name] for name in printed}, shown.gradients)
            records = predictions.records(share.ids, result.values) if batch else []
        except SampleError as error:
            raise DataError(f"{batch.origin(error.sample)}: {error.problem}") from None
        sys.stdout.buffer.write(b"".join(share.in_order(list(map(_line, records)))))
        sys.stdout.buffer.flush()
        done += len(whole)


def _line(record: dict[str, Any]) -> bytes:
    """As UTF-8 whatever the locale, with escapes for whatever a terminal would obey or a reader take for a line end."""
    text = json.dumps(record, ensure_ascii=False) + "\n"
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
