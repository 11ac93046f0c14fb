"""Noticing that the data of a resumed run is not what it was.

Files and samples in memory are compared by their fingerprints. A provider has none, and may be random on purpose, so
it is judged by what it yields as the run goes on.
"""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from rgm.checkpoint import folders
from rgm.errors import DataError
from rgm.readers.fingerprint import checksums, data_fingerprint
from rgm.readers.source import Batch
from rgm.spec.job import Job
from rgm.training.run_state import RunState

log = logging.getLogger("rgm")


class DataWatch:
    """Compares a job's data with what an earlier run recorded of its own."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._expected_samples = 0  # in the next pass, where only that can show a change

    @cached_property
    def fingerprints(self) -> dict[str, Any]:
        return {"train": data_fingerprint(self._job.train), "dev": data_fingerprint(self._job.dev)}

    def has_changed(self, earlier: RunState, data: str) -> bool | None:
        """Whether the 'train' or 'dev' data has changed. None if either run has no fingerprint of it."""
        ours, theirs = self.fingerprints[data], earlier.fingerprints.get(data, {})
        return None if {} in (ours, theirs) else bool(ours != theirs)

    def check_start(self, earlier: RunState) -> None:
        """Warn of other training data, with which a run may go on from the end of a pass."""
        if has_changed := self.has_changed(earlier, "train"):
            log.warning(
                f"The training data has changed, and the run goes on with it from pass {earlier.pass_number}."
                " If that is not meant, stop and put the earlier data back."
            )
        self._expected_samples = earlier.pass_samples if has_changed is None else 0

    def check_pass(self, samples: int) -> None:
        """Warn if a provider's first pass after resuming had another number of samples than its last before."""
        if self._expected_samples not in (0, samples):
            log.warning(
                f"The training data has changed: a pass had {self._expected_samples} samples, and now {samples}."
            )
        self._expected_samples = 0


def check_last_batch(earlier: RunState, batch: Batch, number: int) -> None:
    """Warn if the last batch that a resumed run skips is not the last that it had trained on."""
    if earlier.last_batch and earlier.last_batch != checksums([batch]):
        log.warning(
            f"Batch {number} has changed since it was saved, so this pass may repeat or miss samples."
            " Put the earlier training data back, or seed a provider that draws random numbers."
        )


def changed_within_pass(checkpoint: Path, pass_number: int, evidence: str) -> DataError:
    """The error for training data that has changed under a checkpoint from the middle of a pass."""
    can_repeat = checkpoint.with_name(folders.folder_name(pass_number - 1)).is_dir()
    repeat = f", run that pass again with --start_pass={pass_number} in place of --resume" if can_repeat else ""
    return DataError(
        f"cannot resume, as the data has changed in the middle of pass {pass_number}: {evidence}. Put the earlier"
        f" training data back{repeat}, or start a new run from these weights with --init_model_path={checkpoint}."
    )
