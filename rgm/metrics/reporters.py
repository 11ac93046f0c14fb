"""Reporters: the callbacks through which a model tells of its progress. Other messages go to the `rgm` logger."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rgm.debug.printing import render_batch
from rgm.debug.statistics import ParameterStatistics
from rgm.metrics.reports import Report
from rgm.metrics.verdicts import class_table, verdicts
from rgm.ragged import Ragged
from rgm.readers.source import Batch
from rgm.runtime.profile import Timing
from rgm.runtime.resources import format_size
from rgm.spec.job import Job

PROFILE_ROWS = 15


class Reporter:
    """The callbacks of training, testing and prediction. These do nothing; a subclass overrides some."""

    def started(self, data: str, pass_number: int, sample_count: int | None) -> None:
        """Called as a pass over the train, dev or test data begins. A test may fall within a training pass."""

    def advanced(self, data: str, samples: int, cost: float) -> None:
        """Called after every batch, with the samples so far in this pass and their mean cost. It must be quick."""

    def logged(self, so_far: Report, recent: Report) -> None:
        """Called every `log_period` training batches, with this pass and with the batches since the last call."""

    def finished(self, report: Report) -> None:
        """Called when a pass over the train, dev or test data is over."""

    def concluded(self, report: Report) -> None:
        """Called at the end of training, with the final weights' report on the dev data, if that has targets."""

    def saved(self, folder: Path) -> None:
        """Called once a checkpoint is completely written."""

    def printed(self, batch: Batch, values: Mapping[str, Ragged], gradients: Mapping[str, Ragged | None]) -> None:
        """Called after every batch if layers are to be printed. A gradient is None if none reaches its layer."""

    def measured(self, statistics: Sequence[ParameterStatistics]) -> None:
        """Called every `show_parameter_stats_period` batches."""

    def profiled(self, timings: Sequence[Timing]) -> None:
        """Called at the end of a job with `profile`, with the longest timing first."""


@dataclass
class Printer(Reporter):
    """A reporter that writes printed layers, statistics and profiles, which look alike in a log and on a terminal."""

    job: Job
    write: Callable[[str], None]
    print_format: str

    def printed(self, batch: Batch, values: Mapping[str, Ragged], gradients: Mapping[str, Ragged | None]) -> None:
        self.write(render_batch(self.job, values, gradients, self.print_format, batch.ids))

    def write_verdicts(self, report: Report) -> None:
        """Write what a test found of each target: its table by class, and how it compares with its baseline."""
        for name, target in report.targets.items():
            if table := class_table(name, target):
                self.write("\n".join([*table, ""]))
        for line in verdicts(report):
            self.write(line)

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


@dataclass
class Log(Printer):
    """A reporter that writes the original trainer's log. Users' scripts search its lines, so their wording is fixed."""

    test_job: bool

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
        if self.test_job:
            self.write_verdicts(report)

    def concluded(self, report: Report) -> None:
        self.write("\n".join([f"The best pass is {report.pass_number}. On the dev data:", *verdicts(report)]))

    def saved(self, folder: Path) -> None:
        self.write(f"Saving parameters to {folder}")
