"""The four jobs of `rgm train` and `rgm test`: from flags to a call of `Model`, and on to an exit status."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from rgm.cli.flags import given
from rgm.cli.job_options import APPLIES_TO
from rgm.cli.opening import ModelFlags
from rgm.cli.ranks import require_same_command, share_standard_input
from rgm.cli.terminal import note, say, warn, write
from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.metrics.reporters import Reporter
    from rgm.metrics.reports import Report
    from rgm.model import Model

CONDITIONS = ("seed", "threads", "memory_budget", "truncate", "num_passes")
DATA = ("train_data", "dev_data", "test_data")


def original_log_stream() -> TextIO:
    """Standard error, as the original had it, unless only standard output is redirected."""
    return sys.stdout if sys.stderr.isatty() and not sys.stdout.isatty() else sys.stderr


def run(name: str, flags: dict[str, Any], log: TextIO) -> None:
    """Do the job `name`. The flags that do not open the model become the arguments of its method."""
    require_same_command(name)
    flags = _applicable(name, flags)
    named: ModelFlags = flags.pop("model")
    share_standard_input(path for key in DATA for path in flags.get(key, ()))
    as_json = flags.pop("as_json", False)
    if flags.pop("save_only_one", False):
        if flags["keep_last"] not in (None, 1):
            raise click.UsageError("--save_only_one and --keep_last disagree; give one of them.")
        flags["keep_last"] = 1
    if name == "test":
        named = _model_to_test(named, flags)
    opening = {key: flags.pop(key) for key in (*DATA, *CONDITIONS) if key in flags}

    from rgm.spec.options import Options

    print_format = Options(**flags).print_format  # which also checks the flags before any data is read
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # a config or a provider may print
        model = _with_vocabularies(named, flags).open(**opening, training=name != "test")
        with _reporter(name, model, sys.stderr if as_json else log, print_format) as model.reporter:
            reports = JOBS[name](model, flags)
    if as_json:
        for report in reports:
            say(_as_json(report, name_model=flags["test_pass"] >= 0 or flags["model_list"] is not None))


@contextmanager
def _reporter(job: str, model: Model, stream: TextIO, print_format: str) -> Iterator[Reporter]:
    """The original trainer's log lines, or on a terminal a progress bar and summaries."""
    from rgm.metrics.reporters import Log, Printer

    if job not in ("train", "test"):
        yield Printer(model.job, say, print_format)
    elif not stream.isatty():
        yield Log(model.job, partial(write, stream=stream), print_format, test_job=job == "test")
    else:
        from rgm.cli.progress import ProgressDisplay

        passes = model.conditions.passes(model.job.settings) if job == "train" else None
        display = ProgressDisplay(model.job, stream, print_format, passes=passes)
        with display.live:
            yield display


def _applicable(job: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Scripts share one set of flags among jobs, so a flag of another job is a warning and no error."""
    kept = {name: value for name, value in flags.items() if job in APPLIES_TO.get(name, JOBS)}
    if unused := [flag for name, flag in given().items() if name in flags and name not in kept]:
        warn(f"{', '.join(unused)} {'has' if len(unused) == 1 else 'have'} no effect on the {job} job.")
    return kept


def _model_to_test(model: ModelFlags, flags: dict[str, Any]) -> ModelFlags:
    if flags["test_pass"] >= 0:
        return model
    if flags["num_passes"] is not None:
        warn("--num_passes has no effect on the test job without --test_pass.")
    if model.init_model_path or flags["model_list"]:
        if flags["save_dir"]:
            warn("--save_dir has no effect on the test job without --test_pass.")
        return model
    if model.config and not flags["save_dir"]:
        warn("there is no --init_model_path, so this tests a model that has learnt nothing.")
    return replace(model, init_model_path=flags["save_dir"])


def _with_vocabularies(model: ModelFlags, flags: dict[str, Any]) -> ModelFlags:
    """Name a checkpoint where other flags choose the parameters, so that data is encoded as it was for them."""
    if model.init_model_path is None and flags.get("model_list"):
        listed = flags["model_list"].read_text(errors="replace").strip().splitlines()
        return replace(model, init_model_path=Path(listed[0].strip())) if listed else model
    if model.init_model_path is None and (flags.get("test_pass", -1) >= 0 or flags.get("start_pass")):
        return replace(model, init_model_path=flags["save_dir"])
    return model


def _as_json(report: Report, *, name_model: bool) -> str:
    from rgm.metrics.reports import finite_or_none

    scores = {**finite_or_none({"cost": report.cost}), "evaluators": finite_or_none(report.evaluators)}
    return json.dumps({"model": str(report.model), **scores} if name_model else scores)


def _train(model: Model, flags: dict[str, Any]) -> list[Report]:
    from rgm.training.interrupts import Interrupted

    if flags["save_dir"] is None:
        warn("there is no --save_dir, so the model will not be saved.")
    try:
        return model.fit(**flags)
    except Interrupted as stop:
        note(str(stop))
        raise click.exceptions.Exit(128 + stop.signal) from None


def _test(model: Model, flags: dict[str, Any]) -> list[Report]:
    return model.test(**flags)


def _check_gradients(model: Model, flags: dict[str, Any]) -> list[Report]:
    checks = model.check_gradients()
    width = max((len(check.name) for check in checks), default=0)
    say(f"{'parameter':{width}}  {'gradient':>13}  {'differences':>13}  {'error':>8}")
    for name, analytic, numeric, error, passed in checks:
        say(f"{name:{width}}  {analytic:13.6g}  {numeric:13.6g}  {error:8.1e}  {'ok' if passed else 'WRONG'}")
    if wrong := [check.name for check in checks if not check.passed]:
        raise ConfigError(f"the gradient disagrees with differences of the cost for {', '.join(wrong)}")
    return []


def _time(model: Model, flags: dict[str, Any]) -> list[Report]:
    report = model.time_training(flags["test_period"] or 100, profile=flags["profile"])
    say(
        f"{report.batches} batches, {report.samples} samples in {report.seconds:.3f} s:"
        f" {1000 * report.seconds / report.batches:.3f} ms a batch, {report.samples / report.seconds:.0f} samples/s"
    )
    return [report]


JOBS: dict[str, Callable[[Model, dict[str, Any]], list[Report]]] = {
    "train": _train,
    "test": _test,
    "checkgrad": _check_gradients,
    "time": _time,
}
