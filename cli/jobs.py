"""The four jobs of `rgm train` and `rgm test`: from flags to a trainer, and from its results to an exit status."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from rgm.cli.flags import given
from rgm.cli.job_options import APPLIES_TO
from rgm.cli.opening import ModelFlags
from rgm.cli.ranks import current_ranks, require_same_command, share_standard_input
from rgm.cli.terminal import note, say, warn
from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.metrics.reports import Report
    from rgm.training.trainer import Trainer


def original_log_stream() -> TextIO:
    """Standard error, as the original had it, unless only standard output is redirected."""
    return sys.stdout if sys.stderr.isatty() and not sys.stdout.isatty() else sys.stderr


def run(name: str, flags: dict[str, Any], log: TextIO) -> None:
    require_same_command(name)
    flags = _applicable(name, flags)
    model: ModelFlags = flags.pop("model")
    data = {key: flags.pop(key) for key in ("train_data", "dev_data", "test_data") if key in flags}
    share_standard_input(path for paths in data.values() for path in paths)
    as_json, print_format = flags.pop("as_json", False), flags.pop("print_format", "people")
    if flags.pop("save_only_one", False):
        if flags["keep_last"] not in (None, 1):
            raise click.UsageError("--save_only_one and --keep_last disagree; give one of them.")
        flags["keep_last"] = 1
    if name == "test":
        model = _model_to_test(model, flags)

    from rgm.cli.reporters import reporter_for
    from rgm.training.options import Options
    from rgm.training.trainer import Trainer

    options = Options(
        init_model_path=model.init_model_path,
        load_missing_parameter_strategy=model.load_missing_parameter_strategy,
        **flags,
    )
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # a config or a provider may print
        job = _with_vocabularies(model, flags).job(**data, training=name != "test")
        with reporter_for(name, job, options, sys.stderr if as_json else log, print_format) as reporter:
            reports = JOBS[name](Trainer(job, options, reporter, ranks=current_ranks()))
    if as_json:
        for report in reports:
            say(_as_json(report, name_model=options.test_pass >= 0 or options.model_list is not None))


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
    def number(value: float) -> float | None:
        return value if math.isfinite(value) else None

    scores = {"cost": number(report.cost), "evaluators": {key: number(x) for key, x in report.evaluators.items()}}
    return json.dumps({"model": str(report.model), **scores} if name_model else scores)


def _train(trainer: Trainer) -> list[Report]:
    from rgm.training.trainer import Interrupted

    if trainer.options.save_dir is None:
        warn("there is no --save_dir, so the model will not be saved.")
    try:
        return trainer.train()
    except Interrupted as stop:
        note(str(stop))
        raise click.exceptions.Exit(128 + stop.signal) from None


def _test(trainer: Trainer) -> list[Report]:
    return trainer.test()


def _check_gradients(trainer: Trainer) -> list[Report]:
    checks = trainer.check_gradients()
    width = max((len(check.name) for check in checks), default=0)
    say(f"{'parameter':{width}}  {'gradient':>13}  {'differences':>13}  {'error':>8}")
    for name, analytic, numeric, error, passed in checks:
        say(f"{name:{width}}  {analytic:13.6g}  {numeric:13.6g}  {error:8.1e}  {'ok' if passed else 'WRONG'}")
    if wrong := [check.name for check in checks if not check.passed]:
        raise ConfigError(f"the gradient disagrees with differences of the cost for {', '.join(wrong)}")
    return []


def _time(trainer: Trainer) -> list[Report]:
    report = trainer.time()
    say(
        f"{report.batches} batches, {report.samples} samples in {report.seconds:.3f} s:"
        f" {1000 * report.seconds / report.batches:.3f} ms a batch, {report.samples / report.seconds:.0f} samples/s"
    )
    return [report]


JOBS: dict[str, Callable[[Trainer], list[Report]]] = {
    "train": _train,
    "test": _test,
    "checkgrad": _check_gradients,
    "time": _time,
}
