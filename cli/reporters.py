"""What a run shows: the original trainer's log lines, or on a terminal a progress bar and summaries."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from rgm.cli.terminal import write
from rgm.debug.printing import render_all
from rgm.metrics.reports import ParameterStatistics, Report, Reporter
from rgm.ragged import Ragged
from rgm.readers.source import Batch
from rgm.runtime.profile import Timing
from rgm.runtime.resources import format_size
from rgm.spec.job import Job
from rgm.training.options import Options

PROFILE_ROWS = 15


class Printer(Reporter):
    """Shows printed layers, statistics and profiles, which look the same in a log and on a terminal."""

    def __init__(self, job: Job, stream: TextIO, print_format: str) -> None:
        self.job = job
        self.print_format = print_format
        self.write: Callable[[str], None] = partial(write, stream=stream)

    def printed(self, batch: Batch, values: Mapping[str, Ragged], gradients: Mapping[str, Ragged | None]) -> None:
        graph = self.job.graph
        order = (*graph.prints, *(name for name in values if name not in graph.prints))
        self.write(
            render_all(
                graph,
                values,
                gradients,
                order=[name for name in order if name in values],
                format=self.print_format,
                encoding=self.job.encoding,
                batch=batch,
            )
        )

    def measured(self, statistics: Sequence[ParameterStatistics]) -> None:
        width = max((len(each.name) for each in statistics), default=0)
        for each in statistics:
            self.write(
                f"{each.name:{width}} avg_abs_val={each.mean_value:<11g} max_val={each.max_value:<11g}"
                f" avg_abs_grad={each.mean_gradient:<11g} max_grad={each.max_gradient:g}"
            )

    def profiled(self, timings: Sequence[Timing]) -> None:
        by_layer: defaultdict[str, float] = defaultdict(float)
        by_kernel: defaultdict[str, float] = defaultdict(float)
        for each in timings:
            by_layer[each.layer or f"({each.kernel if each.kernel == 'update' else 'steering'})"] += each.seconds
            by_kernel[each.kernel] += each.seconds
        both = {f"{each.layer}: {each.kernel}": each.seconds for each in timings if each.layer}
        total = sum(by_layer.values())
        self.write(f"\nProfile: {total:.3f} s in kernels, summed over threads")
        for title, spent in (("layer", by_layer), ("kernel", by_kernel), ("layer: kernel", both)):
            self.write(f"\n  seconds   share  {title}")
            longest = sorted(spent.items(), key=lambda pair: -pair[1])
            if rest := longest[PROFILE_ROWS:]:
                longest[PROFILE_ROWS:] = [(f"({len(rest)} others)", sum(seconds for _, seconds in rest))]
            for name, seconds in longest:
                self.write(f"{seconds:9.3f}  {seconds / total:6.1%}  {name}")


class Log(Printer):
    """Lines that users' scripts search, so their wording is fixed."""

    def __init__(self, job: Job, stream: TextIO, print_format: str, *, test_job: bool) -> None:
        super().__init__(job, stream, print_format)
        self.test_job = test_job

    def logged(self, so_far: Report, recent: Report) -> None:
        self.write(
            f" Batch={so_far.batches} samples={so_far.samples} AvgCost={so_far.cost:g} CurrentCost={recent.cost:g}"
            f" Eval: {so_far.line} CurrentEval: {recent.line}"
        )

    def finished(self, report: Report) -> None:
        if report.data == "train":
            self.write(f" Memory peak={format_size(report.peak_memory)} budget={format_size(report.memory_budget)}")
            head = f"Pass={report.pass_number} Batch={report.batches} samples={report.samples} AvgCost"
        elif self.test_job:
            head = f"Pass={report.pass_number} samples={report.samples} AvgCost"
        else:
            head = f"{report.data.capitalize()} samples={report.samples} cost"
        scores = report.line
        if self.job.encoding and "accuracy" in report.evaluators and "accuracy=" not in scores:
            scores += f" accuracy={report.evaluators['accuracy']:g}"  # no script of the original's reads this log
        self.write(f" {head}={report.cost:g} Eval: {scores.lstrip()}")

    def saved(self, folder: Path) -> None:
        self.write(f"Saving parameters to {folder}")


@contextmanager
def reporter_for(name: str, job: Job, options: Options, stream: TextIO, print_format: str) -> Iterator[Reporter]:
    if name not in ("train", "test"):
        yield Printer(job, sys.stdout, print_format)
    elif not stream.isatty():
        yield Log(job, stream, print_format, test_job=name == "test")
    else:
        from rgm.cli.progress import Progress

        progress = Progress(job, stream, print_format, passes=options.passes(job.settings) if name == "train" else None)
        with progress.live:
            yield progress
