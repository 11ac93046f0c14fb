"""Running the jobs of `rgm train --job`, of which `rgm test` is one: from flags to a call of `Model`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

import click

from rgm.cli.flags.model import ModelFlags
from rgm.cli.flags.parsing import given_among
from rgm.cli.mpi import require_same_command, share_standard_input
from rgm.cli.terminal import note, say, warn, write_line
from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.metrics.reporters import Reporter
    from rgm.metrics.reports import Report
    from rgm.model import Model

JOBS = ("train", "test", "checkgrad", "time")
CONDITIONS = ("seed", "threads", "memory_budget", "truncate", "num_passes", "precision")
DATA = ("train_data", "dev_data", "test_data")


def original_log_stream() -> TextIO:
    """The stream for the training log: standard error, unless only standard output is redirected."""
    return sys.stdout if sys.stderr.isatty() and not sys.stdout.isatty() else sys.stderr


def run(name: str, flags: dict[str, Any], log: TextIO) -> None:
    """Open the model and run the job `name`, logging to `log`. The other flags become the job's arguments."""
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
    opening = {key: flags.pop(key) for key in (*DATA, *CONDITIONS, "grow") if key in flags}

    from rgm.spec.options import Options

    print_format = Options(**flags).print_format  # which also checks the flags before any data is read
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # a config or a provider may print
        model = _with_vocabularies(named, flags).open(**opening, training=name != "test")
        with _reporter(name, model, sys.stderr if as_json else log, print_format) as reporter:
            model.reporter = reporter
            if name == "test":
                reports = model.test(**flags)
            elif name == "train":
                _train(model, flags)
            elif name == "checkgrad":
                _check_gradients(model)
            else:
                _time(model, flags["test_period"] or 100, flags["profile"])
    if as_json:
        for report in reports:
            say(_report_json(report, name_model=flags["test_pass"] >= 0 or flags["model_list"] is not None))


@contextmanager
def _reporter(job: str, model: Model, stream: TextIO, print_format: str) -> Iterator[Reporter]:
    """The job's reporter: a progress display on a terminal, and elsewhere the original trainer's log lines."""
    from rgm.metrics.reporters import Log, Printer

    if job not in ("train", "test"):
        yield Printer(model.job, say, print_format)
    elif not stream.isatty():
        yield Log(model.job, partial(write_line, stream=stream), print_format, test_job=job == "test")
    else:
        from rgm.metrics.progress import ProgressDisplay

        passes = model.conditions.passes(model.job.settings) if job == "train" else None
        display = ProgressDisplay(model.job, stream, print_format, passes=passes)
        with display.live:
            yield display


def _applicable(job: str, flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that a job reads. Any other gets only a warning, since scripts share one set of flags among jobs."""
    from rgm.spec.options import TESTING, TRAINING

    read = {
        "train": (*DATA, *CONDITIONS, *TRAINING, "save_only_one", "grow"),
        "test": ("test_data", "memory_budget", "num_passes", *TESTING, "as_json"),
        "checkgrad": ("train_data",),
        "time": ("train_data", "memory_budget", "truncate", "precision", "test_period", "profile"),
    }
    kept = {name: value for name, value in flags.items() if name in ("model", "seed", "threads", *read[job])}
    if unused := given_among(flags.keys() - kept.keys()):
        warn(f"{', '.join(unused)} {'has' if len(unused) == 1 else 'have'} no effect on the {job} job.")
    return kept


def _model_to_test(model: ModelFlags, flags: dict[str, Any]) -> ModelFlags:
    """The model that a test job opens. `--save_dir` stands in for `--init_model_path` if nothing else does."""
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
    """The flags, with a checkpoint to take vocabularies from where other flags choose the parameters."""
    if model.init_model_path is None and flags.get("model_list"):
        from rgm.inference.evaluation import read_model_list

        return replace(model, init_model_path=next(iter(read_model_list(flags["model_list"])), None))
    if model.init_model_path is None and (flags.get("test_pass", -1) >= 0 or flags.get("start_pass")):
        return replace(model, init_model_path=flags["save_dir"])
    return model


def _report_json(report: Report, *, name_model: bool) -> str:
    from rgm.metrics.reports import scores_json

    scores = scores_json(report)
    return json.dumps({"model": str(report.model), **scores} if name_model else scores)


def _train(model: Model, flags: dict[str, Any]) -> None:
    from rgm.training.interrupts import Interrupted

    if flags["save_dir"] is None:
        warn("there is no --save_dir, so the model will not be saved.")
    try:
        model.fit(**flags)
    except Interrupted as stop:
        note(str(stop))
        raise click.exceptions.Exit(128 + stop.signal) from None


def _check_gradients(model: Model) -> None:
    checks = model.check_gradients()
    width = max((len(check.name) for check in checks), default=0)
    say(f"{'parameter':{width}}  {'gradient':>13}  {'differences':>13}  {'error':>8}")
    for name, analytic, numeric, error, passed in checks:
        say(f"{name:{width}}  {analytic:13.6g}  {numeric:13.6g}  {error:8.1e}  {'ok' if passed else 'WRONG'}")
    if wrong := [check.name for check in checks if not check.passed]:
        raise ConfigError(f"the gradient disagrees with differences of the cost for {', '.join(wrong)}")


def _time(model: Model, updates: int, profile: bool) -> None:
    report = model.time_training(updates, profile=profile)
    say(
        f"{report.batches} batches, {report.samples} samples in {report.seconds:.3f} s:"
        f" {1000 * report.seconds / report.batches:.3f} ms a batch, {report.samples / report.seconds:.0f} samples/s"
    )
