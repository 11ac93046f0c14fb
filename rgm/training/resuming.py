"""Going on from an earlier run: what must be the same, and what is taken over from it."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rgm import schema
from rgm.checkpoint import files, folders
from rgm.checkpoint.description import describe, interpret
from rgm.checkpoint.run_folder import RunFolder, SavedRun
from rgm.checkpoint.weights import with_stored_forms
from rgm.distributed.communicator import Communicator
from rgm.errors import ConfigError
from rgm.spec.job import Job
from rgm.spec.options import Conditions, Options

FIXED_PARTS = {"encoding": "vocabulary or file format", "graph": "model", "evaluators": "set of evaluators"}
NOTES_OF_DATA = ("ids", "decimal", "day_first")  # what an encoding notes for later files, and older ones lack
FIXED_SETTINGS = ("batch_size", "batch_tokens", "learning_method", "average_window", "max_average_window", "monitor")


@contextmanager
def open_run(options: Options, ranks: Communicator) -> Iterator[tuple[RunFolder | None, SavedRun | None]]:
    """The locked `save_dir`, which only the first rank has, and the checkpoint to resume from, if any."""
    if options.save_dir is None or not ranks.is_first:
        yield None, ranks.broadcast(None)
        return
    folder = RunFolder(options.save_dir)
    with folder.locked():
        if not (options.overwrite or options.resume or options.start_pass):
            folder.require_unused()
        yield folder, ranks.broadcast(folder.newest_whole() if options.resume else None)


def resumed(job: Job, conditions: Conditions, saved: SavedRun, ranks: Communicator) -> tuple[Job, Conditions]:
    """Check that a checkpoint is of this job, and take from it the conditions that are not given anew.

    The job gets the checkpoint's graph and evaluators, since the saved scores are those of the evaluators that were
    implied then.
    """
    earlier = interpret(saved.folder, saved.model)
    ours, theirs = _as_stated(with_stored_forms(job, saved.folder)), _as_stated(earlier)
    for part, what in FIXED_PARTS.items():
        if not _agree(ours[part], theirs[part]):
            hint = f" To keep its vocabularies with other data, add --init_model_path={saved.folder.parent}."
            raise ConfigError(
                f"cannot resume from {saved.folder}: it has another {what} than this config and data give."
                + (hint if part == "encoding" else "")
            )
    with files.damage_in(saved.folder / folders.STATE):
        recorded = vars(schema.read(Conditions, saved.state["conditions"], "conditions"))
    before = vars(earlier.settings)
    changed = [name for name, value in vars(job.settings).items() if value != before[name]]
    for name in changed:
        change = f"{name} was {before[name]} and is now {getattr(job.settings, name)}"
        if name in FIXED_SETTINGS:
            hint = "To start a new run from its weights, use --init_model_path."
            raise ConfigError(f"cannot resume from {saved.folder}: {change}. {hint}")
        logging.getLogger("rgm").info(f"The setting {change}.")
    unstated = [name for name in recorded if getattr(conditions, name) is None and name not in changed]
    if saved.state.get("ranks", 1) != ranks.size:  # what suited a rank then may overload a host now
        unstated = [name for name in unstated if name not in ("threads", "memory_budget")]
    conditions = replace(conditions, **{name: recorded[name] for name in unstated})
    return replace(job, graph=earlier.graph, evaluators=earlier.evaluators), conditions


def _as_stated(job: Job) -> Any:
    """A job as JSON values, without the layers and evaluators that rgm added to what its config stated."""
    graph = replace(job.graph, layers=job.graph.visible_layers)
    evaluators = tuple(each for each in job.evaluators if not each.implied)
    stated = json.loads(files.to_json(describe(replace(job, graph=graph, evaluators=evaluators))))
    if job.encoding:
        stated["encoding"] |= dict.fromkeys(NOTES_OF_DATA)
    return stated


def _agree(ours: Any, theirs: Any) -> bool:
    """Whether two JSON values are equal, but for rounding: a mean depends on the blocks in which it is summed."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(_agree(value, theirs[key]) for key, value in ours.items())
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours == theirs or (len(ours) == len(theirs) and all(map(_agree, ours, theirs)))
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=1e-14)
    return bool(ours == theirs)
