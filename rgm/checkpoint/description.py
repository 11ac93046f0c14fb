"""model.json: a job as JSON, in the current format or an earlier one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgm import schema
from rgm.checkpoint import files, graphs, upgrade
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.checkpoint.folders import MODEL, resolve
from rgm.graph.op import require
from rgm.metrics import Scores
from rgm.readers.encoding import Encoding
from rgm.spec.heads import Head
from rgm.spec.job import Evaluator, Job
from rgm.spec.settings import Settings
from rgm.version import __version__

FORMAT = 2
Priors = Mapping[str, tuple[float, ...]]


def describe(job: Job) -> dict[str, Any]:
    """The content of model.json."""
    return {
        "format": FORMAT,
        "rgm": __version__,
        "settings": schema.write(Settings, job.settings),
        "evaluators": schema.write(tuple[Evaluator, ...], job.evaluators),
        "heads": schema.write(tuple[Head, ...], tuple(job.heads.values())),
        "vocabularies": dict(job.vocabularies),
        "priors": schema.write(Priors, job.priors),
        "graph": graphs.to_json(job.graph),
        "encoding": None if job.encoding is None else job.encoding.to_json(),
    }


def load_job(path: Path | str) -> Job:
    """The job in a checkpoint, with no data sources. No code is run, and everything is checked."""
    folder = resolve(path)
    if not (folder / MODEL).exists():
        raise CheckpointError(f"{folder} has no {MODEL}. Parameters alone, such as the original's, need a --config.")
    return checked_job(folder, read_description(folder))


def checked_job(folder: Path, stored: Mapping[str, Any]) -> Job:
    """The job that a description stands for, once all of it is checked. Messages name `folder`."""
    job = interpret(folder, stored)
    # A checkpoint may come from anyone, so it has no say in which files are read and written.
    job = replace(job, evaluators=tuple(each for each in job.evaluators if each.kind != "seqtext_printer"))
    with files.damage_in(folder / MODEL):
        Scores(job.evaluators, job.graph)  # which checks them
    return job


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a folder's model.json, held to its checksum and of a format that this release reads."""
    file = folder / MODEL
    content = files.read(file)
    stored = parse_description(file, content)  # before the checksum, which a newer format may keep differently
    files.verified(file, content)
    if type(version := stored.get("format")) is not int or version < 1:
        raise Damaged(f"{file} is damaged: it states no format version")
    return stored


def parse_description(file: Path, content: bytes) -> dict[str, Any]:
    """The content of a model.json, unless its format is newer than this release reads."""
    stored = files.from_json(file, content)
    if type(version := stored.get("format")) is int:
        files.require_known_format(file, version, FORMAT)
    return stored


def interpret(folder: Path, stored: Mapping[str, Any]) -> Job:
    """The job that a description stands for. Keys that an older rgm did not write take their defaults."""
    with damage_in_description(folder, stored):
        job = Job(
            graphs.from_json(stored["graph"]),
            schema.read(Settings, stored["settings"], "settings"),
            schema.read(tuple[Evaluator, ...], stored["evaluators"], "evaluators"),
            None if stored["encoding"] is None else Encoding.from_json(stored["encoding"]),
        )
        if stored["format"] == 1:
            return upgrade.from_format_1(job)
        heads = {head.layer: head for head in schema.read(tuple[Head, ...], stored["heads"], "heads")}
        for layer in (*job.graph.outputs, *heads):
            heads[layer].check(job.graph)
        vocabularies = schema.read(Mapping[str, str], stored["vocabularies"], "vocabularies")
        priors = schema.read(Priors, stored.get("priors", {}), "priors")
        for name, prior in priors.items():
            require(len(prior) == job.graph.inputs[name].size, f"the prior of '{name}' has another size than the field")
        return replace(job, heads=heads, vocabularies=vocabularies, priors=priors)


@contextmanager
def damage_in_description(folder: Path, stored: Mapping[str, Any]) -> Iterator[None]:
    """`damage_in` for model.json. A later release's file may have new ops or keys, so it asks for an upgrade."""
    try:
        with files.damage_in(folder / MODEL):
            yield
    except Damaged as damage:
        if _release(writer := str(stored.get("rgm"))) <= _release(__version__):
            raise
        problem = str(damage).removeprefix(f"{folder / MODEL} is damaged: ")
        raise CheckpointError(f"{folder} is from rgm {writer}, so upgrade this {__version__}: {problem}") from None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]]
