"""The progress display for a terminal or a notebook: a bar during each pass, and a line of scores after it."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rgm.debug.text import count_of
from rgm.escapes import escape_controls
from rgm.metrics.reporters import Log, Printer, Reporter
from rgm.metrics.reports import Report
from rgm.metrics.targets import targets_of
from rgm.metrics.verdicts import format_score, verdicts
from rgm.runtime.resources import format_size
from rgm.spec.job import Job

STYLES = {"train": "", "dev": "cyan", "test": "green"}
_REDRAW_SECONDS = 0.25


@dataclass
class _RunningPass:
    title: str
    total: int | None
    start: float = field(default_factory=time.monotonic)
    samples: int = 0
    cost: float = 0.0


class ProgressDisplay(Printer):
    """A reporter that draws on a terminal. `passes` is the length of a training run, or None for a test.

    A batch only stores two numbers here. Another thread draws them, a few times a second.
    """

    def __init__(self, job: Job, stream: TextIO, print_format: str, *, passes: int | None) -> None:
        super().__init__(job, lambda text: self.console.print(escape_controls(text), soft_wrap=True), print_format)
        self.passes, self._targets = passes, targets_of(job)
        self.running: list[_RunningPass] = []  # a test may fall within a training pass
        self.console = self._console(stream)
        self.live = Live(
            console=self.console,
            get_renderable=self._bar,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            redirect_stderr=sys.stderr.isatty(),
        )

    def _console(self, stream: TextIO) -> Console:
        return Console(file=stream, markup=False, emoji=False, highlight=False)

    def started(self, data: str, pass_number: int, sample_count: int | None) -> None:
        if not self.running and data == "train" and pass_number == 0:
            size = sum(each.size for each in self.job.graph.parameters.values())
            samples = "" if sample_count is None else f" on {count_of(sample_count, 'sample')}"
            self.write(f"Training {count_of(size, 'weight')}{samples}")
        self.running = [*self.running, _RunningPass(self._title(data, pass_number), sample_count)]

    def advanced(self, data: str, samples: int, cost: float) -> None:
        current = self.running[-1]
        current.samples, current.cost = samples, cost

    def finished(self, report: Report) -> None:
        self.running = self.running[:-1]
        scores = {"cost": report.cost} if self.job.graph.costs else {}
        scores.update(report.evaluators)
        if self.passes is None:
            self._summarise(report, scores)
            return
        line = Text(self._title(report.data, report.pass_number), STYLES[report.data])
        for name, value in self._in_brief(report, _without_redundant(scores)).items():
            line.append(f"  {escape_controls(name)} ", "dim").append(format_score(value))
        line.append(f"  {_format_duration(report.seconds)}", "dim")
        if report.data == "train":
            line.append(f"  peak {format_size(report.peak_memory)}", "dim")
        self.console.print(line, soft_wrap=True)

    def concluded(self, report: Report) -> None:
        self.write("\n".join(["\nThe best pass, on the dev data:", *verdicts(report)]))

    def saved(self, folder: Path) -> None:
        self.console.print(f"{self._title('saved', 0)}  {escape_controls(str(folder))}", style="dim", soft_wrap=True)

    def _in_brief(self, report: Report, scores: dict[str, float]) -> dict[str, float]:
        """The scores that fit on a pass's line: of those that targets add, only the main ones and any monitored."""
        shown = {self.job.settings.monitor, *(each.name for each in self.job.evaluators)}
        shown |= {target.prefix + target.main for target in self._targets}
        return {name: value for name, value in scores.items() if name in shown or name not in self._baselines(report)}

    def _baselines(self, report: Report) -> dict[str, float | None]:
        """For each figure that a target reports, its best baseline's, or None where that has no such score."""
        reports = ((target.prefix, report.targets.get(target.field.name)) for target in self._targets)
        return {
            prefix + name: each.baselines[each.baseline].get(name)
            for prefix, each in reports
            if each
            for name in each.scores
        }

    def _summarise(self, report: Report, scores: dict[str, float]) -> None:
        model = f" {report.model}" if report.model else ""
        self.write(f"Tested{model} on {count_of(report.samples, 'sample')} in {_format_duration(report.seconds)}")
        baselines = self._baselines(report)
        columns = Column("model", justify="right", style="bold"), Column("baseline", justify="right")
        table = Table("", *columns, box=None, show_header=bool(baselines), header_style="dim")
        for name, value in scores.items():
            plain = baselines.get(name)
            table.add_row(escape_controls(name), format_score(value), "" if plain is None else format_score(plain))
        self.console.print(table)
        if baselines:
            self.console.print()
        self.write_verdicts(report)

    def _title(self, data: str, pass_number: int) -> str:
        if self.passes is None:
            return data
        counter = f"pass {pass_number + 1:{len(str(self.passes))}}/{self.passes}"
        return f"{counter if data == 'train' else ' ' * len(counter)}  {data:5}"

    def _bar(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for each in self.running:
            seconds, done = time.monotonic() - each.start, each.samples
            facts = f"{done:,}/{each.total:,}" if each.total else f"{done:,}"
            if done:
                facts += f"  cost {format_score(each.cost)}"
            if done and each.total:
                facts += f"  {_format_duration(seconds * max(each.total - done, 0) / done)} left"
            table.add_row(each.title, ProgressBar(each.total, done, width=20), Text(facts, no_wrap=True))
        return table


class NotebookDisplay(ProgressDisplay):
    """The same for a notebook, which shows colours and can return to the start of a line, but cannot move up one."""

    _drawn, _drawn_at = 0, 0.0  # the length of the bar that stands, and when it was drawn

    def _console(self, stream: TextIO) -> Console:
        return Console(
            file=stream, force_terminal=True, force_jupyter=False, width=120, markup=False, emoji=False, highlight=False
        )

    def advanced(self, data: str, samples: int, cost: float) -> None:
        super().advanced(data, samples, cost)
        if time.monotonic() - max(self._drawn_at, self.running[-1].start) > _REDRAW_SECONDS:
            with self.console.capture() as bar:
                self.console.print(self._bar())
            self._redraw(bar.get().splitlines()[-1])

    def finished(self, report: Report) -> None:
        self._redraw("")
        super().finished(report)

    def _redraw(self, line: str) -> None:
        if line or self._drawn:
            self.console.file.write(f"\r{' ' * self._drawn}\r{line}")
            self.console.file.flush()
        self._drawn, self._drawn_at = len(line), time.monotonic()


@contextmanager
def training_progress(job: Job, passes: int, print_format: str, wanted: bool | None) -> Iterator[Reporter | None]:
    """The reporter of `Model.fit`. Unless progress is `wanted`, there is one only in a terminal or a notebook."""
    if wanted is False:
        yield None
    elif Console().is_jupyter:
        yield NotebookDisplay(job, sys.stdout, print_format, passes=passes)
    elif sys.stderr is not None and sys.stderr.isatty():
        display = ProgressDisplay(job, sys.stderr, print_format, passes=passes)
        with display.live:
            yield display
    elif wanted:
        yield Log(job, lambda line: print(escape_controls(line)), print_format, test_job=False)
    else:
        yield None


def _without_redundant(scores: dict[str, float]) -> dict[str, float]:
    """The scores without any classification error that is just 1 minus the accuracy."""
    accuracy = scores.get("accuracy", float("nan"))
    return {
        name: value
        for name, value in scores.items()
        if not ("classification_error" in name and abs(1 - accuracy - value) < 1e-9)
    }


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
