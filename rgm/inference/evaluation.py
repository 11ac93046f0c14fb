"""Evaluation: a pass over labelled data without updates, for one set of weights or for several checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from rgm.checkpoint import folders
from rgm.checkpoint.files import CheckpointError
from rgm.errors import DataError
from rgm.inference.runner import Runner
from rgm.inference.tally import Tally
from rgm.machine import Result
from rgm.metrics.reports import Report
from rgm.metrics.targets import Scorecards, targets_of
from rgm.readers.dataset import Dataset
from rgm.readers.memory_source import Samples
from rgm.readers.source import Source
from rgm.readers.text import read_lines
from rgm.spec.job import Job
from rgm.spec.options import Options


def evaluate(
    runner: Runner,
    source: Source,
    data: str,
    pass_number: int,
    *,
    model: Path | None = None,
    values: tuple[str, ...] = (),
    after_batch: Callable[[Result], None] | None = None,
    detailed: bool = False,
    cards: Scorecards | None = None,
) -> Report:
    """Score one pass over some data, without updates.

    Args:
        runner: The model's runner.
        source: The labelled data.
        data: What the report calls it: 'dev' or 'test'.
        pass_number: The pass that the report states.
        model: The checkpoint that the report states.
        values: Layers whose values each result should hold, on the first rank.
        after_batch: Called with each batch's result.
        detailed: Whether each target's report gets intervals and a table by class.
        cards: New scorecards to fill, for a caller that wants the predictions in them. Only the first rank's are whole.
    """
    machine, cards, began = runner.machine, cards or scorecards(runner.job, source), time.perf_counter()
    tally, wanted = Tally(replace(runner.job, evaluators=cards.evaluators), training=False), (*values, *cards.values)
    earlier_peak, machine.peak_memory = machine.peak_memory, 0
    runner.reporter.started(data, pass_number, source.sample_count)
    with tally.scores.whole_pass():
        for batch in runner.batches(source, data, kept=cards.values):
            scored, result = runner.run(batch, wanted, tally.scores, first=tally.samples, gather=bool(values))
            tally.add(len(batch), scored, result)
            if scored and scored.batch:
                cards.add(scored.batch, result, scored.first + scored.places)
            runner.reporter.advanced(data, tally.samples, tally.cost / tally.samples)
            if after_batch:
                after_batch(result)
    if not tally.samples:
        raise DataError(f"the {data} data has no samples")
    tally.gather_scores(runner.ranks)
    for card in cards.cards:
        card.parts = list(chain.from_iterable(runner.ranks.gather(card.parts)))
    report = cards.completed(tally.report(data, pass_number), tally.scores.logged(), detailed)
    left_out = source.left_out if isinstance(source, Dataset) else 0
    report = finish_pass(runner, replace(report, model=model, left_out=left_out, seconds=time.perf_counter() - began))
    machine.peak_memory = earlier_peak
    return report


def scorecards(job: Job, source: Source) -> Scorecards:
    """Empty scorecards for some data. There are none where it is the model's own ids and numbers."""
    has_labels = isinstance(source, Dataset | Samples) and source.labels
    return Scorecards(job, targets_of(job) if has_labels else ())


def finish_pass(runner: Runner, report: Report) -> Report:
    """Report a whole pass, with the memory that it took. All ranks get the first's report, and so decide alike."""
    machine, ranks = runner.machine, runner.ranks
    peak = int(max(ranks.all_gather_numbers(machine.peak_memory)[0]))
    report = ranks.broadcast(replace(report, peak_memory=peak, memory_budget=machine.memory_budget))
    machine.peak_memory = 0
    runner.reporter.finished(report)
    return report


def read_model_list(file: Path) -> list[Path]:
    """The paths that a `model_list` file names, one on each line that is not blank."""
    return [Path(line.strip()) for line in read_lines(file) if line.strip()]


def checkpoints_to_test(options: Options, num_passes: int) -> list[Path]:
    """The checkpoints that `model_list` names, or those from `test_pass` on. With neither option, none."""
    if options.model_list:
        found = [folders.resolve(path) for path in read_model_list(options.model_list)]
        problem = f"{options.model_list} names no checkpoint"
    elif options.test_pass >= 0 and options.save_dir:
        passes = range(options.test_pass, num_passes)
        places = {folder: folders.position(folder) or (-1, 0) for folder in folders.series(options.save_dir)}
        found = [folder for folder, (number, batches) in places.items() if number in passes and batches == math.inf]
        problem = f"{options.save_dir} has no checkpoint of the passes from {options.test_pass} to {num_passes - 1}"
    else:
        return []
    if not found:
        raise CheckpointError(problem)
    return found
