"""A run's `save_dir`: its lock, its series of checkpoints, `best`, and metrics.jsonl."""

import itertools
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rgm.checkpoint import files, folders, tensors
from rgm.checkpoint.description import read_description
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.checkpoint.folders import BEST, MODEL, STATE, STATE_TENSORS, WEIGHTS
from rgm.files import UNFINISHED, sync_folder
from rgm.metrics.reports import Report, scores_json
from rgm.ragged.value import Array

LOCK, METRICS = ".lock", "metrics.jsonl"
INCOMING = ".incoming-from-pass-"
log = logging.getLogger("rgm")


class SavedRun(NamedTuple):
    """The verified contents of a checkpoint from which a run can resume. `arrays` holds the optimiser's."""

    folder: Path
    model: dict[str, Any]
    state: dict[str, Any]
    weights: dict[str, Array]
    arrays: dict[str, Array]


class RunFolder:
    """The folder in which one training run keeps its checkpoints and metrics.

    A run that replaces another writes to a hidden folder until its first checkpoint is whole, and only then takes the
    other's place. If it is killed while doing that, the next run to lock the folder finishes the job.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._incoming: Path | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create and lock the folder, and settle unfinished writes. The lock is freed however the process ends."""
        if self.path.is_file() or (self.path / WEIGHTS).exists():
            kind = "file" if self.path.is_file() else "checkpoint"
            raise CheckpointError(f"{self.path} is a {kind}, but --save_dir names a folder to keep checkpoints in")
        with ExitStack() as stack:
            with files.writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(files.locked(self.path / LOCK, self.path, "--save_dir"))
            self._settle()
            try:
                yield
            finally:
                if self._incoming:
                    shutil.rmtree(self._incoming, ignore_errors=True)

    def _settle(self) -> None:
        """Finish or delete what a killed run left half done."""
        for leftover in self.path.glob(f"{UNFINISHED}*"):
            files.remove(leftover)
        for incoming in self.path.glob(f"{INCOMING}[0-9]*"):
            if folders.series(incoming):
                self._take_in(incoming)
                continue
            if (incoming / METRICS).exists() and self.earlier(_start_pass(incoming)):
                log.warning(f"{self.path} holds an earlier run: the one to replace it was killed before it saved.")
            files.remove(incoming)

    def earlier(self, start_pass: int = 0) -> list[Path]:
        """The checkpoints that a run from this pass would write anew."""
        later = [each for each in folders.series(self.path) if (folders.position(each) or ()) >= (start_pass, 0)]
        return [self.path / BEST, *later] if (later or not start_pass) and (self.path / BEST).exists() else later

    def require_unused(self) -> None:
        """Raise a `CheckpointError` if the folder holds any checkpoint."""
        if earlier := self.earlier():
            raise CheckpointError(
                f"{self.path} holds the checkpoints of an earlier run, such as {earlier[-1].name}."
                " Add --resume to continue it or --overwrite to replace it, or choose another --save_dir."
            )

    def newest_whole(self) -> SavedRun | None:
        """The newest checkpoint that is not damaged, or None."""
        for folder in reversed(folders.series(self.path)):
            try:
                return read_saved(folder)
            except Damaged as damage:
                log.warning(f"Not resuming from {folder.name}: {damage}")
        return None

    def start_at(self, start_pass: int) -> None:
        """Begin a run, whose first checkpoint replaces any checkpoints and metrics from `start_pass` on."""
        if self.earlier(start_pass) or (self.path / METRICS).exists():
            self._incoming = self.path / f"{INCOMING}{start_pass}"
            files.write_folder(self._incoming, {METRICS: self._metrics_before(start_pass)}, checksums=False)

    def resume_at(self, checkpoint: Path, pass_number: int) -> None:
        """Go on from a checkpoint: set later ones aside, and drop the metrics of passes that will be run again."""
        series = folders.series(self.path)
        self.set_aside(series[series.index(checkpoint) + 1 :])
        if (self.path / METRICS).exists():
            files.write_file(self.path / METRICS, self._metrics_before(pass_number))

    def add_checkpoint(self, name: str, contents: Mapping[str, bytes], best_pass: int | None) -> Path:
        """Write a checkpoint's files, bring `best` up to date, and return the checkpoint's path."""
        files.write_folder((self._incoming or self.path) / name, contents)
        incoming, self._incoming = self._incoming, None
        if incoming:
            self._take_in(incoming)
        if best_pass is not None and (incoming or name == folders.folder_name(best_pass)):
            self.mark_best(best_pass)
        return self.path / name

    def _take_in(self, incoming: Path) -> None:
        """Put a run's first checkpoint in the place of the earlier run. It can go on after a kill at any step."""
        (checkpoint,) = folders.series(incoming)
        if (incoming / METRICS).exists():
            files.write_file(self.path / METRICS, files.read(incoming / METRICS))
            files.remove(incoming / METRICS)
        for path in self.earlier(_start_pass(incoming)):
            files.remove(path)
        with files.writing(self.path / checkpoint.name):
            files.rename(checkpoint, self.path / checkpoint.name)
        sync_folder(self.path)
        files.remove(incoming)

    def set_aside(self, checkpoints: Sequence[Path]) -> None:
        """Take checkpoints out of the series without losing them."""
        if checkpoints:
            places = (self.path / f"set-aside-{number}" for number in itertools.count(1))
            place = next(each for each in places if not each.exists())
            with files.writing(place):
                place.mkdir()
                if (self.path / METRICS).exists():
                    shutil.copy(self.path / METRICS, place)
                for folder in checkpoints:
                    files.rename(folder, place / folder.name)
            log.warning(
                f"Moved {', '.join(each.name for each in checkpoints)} to {place}, as this run will write them anew."
            )

    def mark_best(self, pass_number: int) -> Path | None:
        """Copy a pass's model to `best`, which is not a link so that it can be passed around.

        The `best` of a run that is about to be replaced is left alone.

        Returns:
            A checkpoint that holds that pass's model, or None if none is whole.
        """
        source, best = self.path / folders.folder_name(pass_number), self.path / BEST
        is_ours = self._incoming is None or best not in self.earlier(_start_pass(self._incoming))
        try:
            model = {name: files.verified(source / name) for name in (MODEL, WEIGHTS)}
        except Damaged as damage:
            log.warning(f"The best pass cannot be copied again: {damage}")
            return best if is_ours and best.exists() else None
        if is_ours:
            files.write_folder(best, model)
        return source

    def prune(self, keep_last: int, best_pass: int | None) -> None:
        """Delete all checkpoints but the last `keep_last` and that of the best pass."""
        for folder in folders.series(self.path)[:-keep_last]:
            if folders.position(folder) != (best_pass, math.inf):
                try:
                    files.remove(folder)
                except CheckpointError as error:  # on Windows, another program has only to be reading it
                    log.warning(f"{folder.name} is kept for now: {error}")

    def _metrics_before(self, pass_number: int) -> bytes:
        """The lines of metrics.jsonl for earlier passes, without any that a kill cut short."""
        file = self.path / METRICS
        lines = files.read(file).splitlines() if file.exists() else []
        return b"".join(line + b"\n" for line in lines if _pass_of(line) < pass_number)

    def add_metrics(self, reports: Sequence[Report], learning_rate: float) -> None:
        """Append a line for one pass's reports to metrics.jsonl."""
        record: dict[str, Any] = {"pass": reports[0].pass_number, "learning_rate": learning_rate}
        for report in reports:
            record[report.data] = scores_json(report) | {"samples": report.samples, "seconds": round(report.seconds, 3)}
        with files.writing(self.path / METRICS), ((self._incoming or self.path) / METRICS).open("ab") as stream:
            stream.write(json.dumps(record).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())


def read_saved(folder: Path) -> SavedRun:
    """Read a checkpoint to resume from. Raises `Damaged` if any file is missing or fails its checksum."""
    if not (folder / MODEL).exists() and (folder / "done").exists():
        raise CheckpointError(f"{folder} is the original trainer's and has no state to resume. Use --start_pass.")
    model = read_description(folder)
    files.read(folder / files.CHECKSUMS)
    state = files.from_json(folder / STATE, files.verified(folder / STATE))
    return SavedRun(folder, model, state, tensors.read(folder / WEIGHTS), tensors.read(folder / STATE_TENSORS))


def _start_pass(incoming: Path) -> int:
    return int(incoming.name.removeprefix(INCOMING))


def _pass_of(line: bytes) -> float:
    """The pass that a line of metrics.jsonl is for, or infinity if the line is damaged."""
    try:
        return float(json.loads(line)["pass"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return math.inf
