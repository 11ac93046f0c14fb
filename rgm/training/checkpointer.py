"""Saving a run in its folder, and restoring one from there."""

from functools import cached_property
from pathlib import Path

from rgm import checkpoint, schema
from rgm.checkpoint import files, folders, tensors
from rgm.checkpoint.folders import MODEL, STATE, STATE_TENSORS, WEIGHTS
from rgm.checkpoint.run_folder import RunFolder, SavedRun
from rgm.debug import divergence
from rgm.ragged.value import Array
from rgm.readers.fingerprint import checksums
from rgm.spec.options import Conditions
from rgm.training.learner import Learner
from rgm.training.run_state import RunState


class Checkpointer:
    """Writes a learner's checkpoints, and restores it from one. Every rank must make the same calls.

    Args:
        learner: What is saved and restored.
        folder: The run's folder. Only the first rank has one, and only with a `save_dir`.

    Attributes:
        last_path: The checkpoint that was last written or restored, if any.
    """

    def __init__(self, learner: Learner, folder: RunFolder | None) -> None:
        self._learner, self._runner, self._folder = learner, learner.runner, folder
        self.last_path: Path | None = None
        self._saved_updates = 0

    @property
    def has_unsaved_updates(self) -> bool:
        return self._saved_updates != self._learner.optimiser.counts.update

    def start(self) -> RunState:
        """Begin a run in the folder, and return the state of any earlier run at `start_pass`."""
        earlier, options = RunState(), self._runner.options
        if self._folder:
            earlier = _state_before(self._folder, options.start_pass)
            if not options.overwrite:
                self._folder.set_aside(self._folder.earlier(options.start_pass))
            self._folder.start_at(options.start_pass)
        return self._runner.ranks.broadcast(earlier)

    def save(self) -> None:
        """Write a checkpoint after the batches so far in this pass, or with none after the pass that has just ended."""
        learner, runner, parameters = self._learner, self._runner, self._runner.machine.parameters
        state, batches = learner.state, learner.batches
        pass_number = state.pass_number if batches else state.pass_number - 1
        learner.optimiser.catch_up()
        if broken := divergence.overflowed(parameters):
            raise divergence.Diverged(
                f"pass {pass_number}: parameter '{broken}' has overflowed. Try a lower learning_rate."
            )
        learner.recent.gather_scores(runner.ranks)
        self.last_path, self._saved_updates = None, learner.optimiser.counts.update
        if self._folder is None:
            return
        state.last_batch = checksums([learner.last_batch] if batches and learner.last_batch else [])
        with learner.optimiser.using_average():
            weights = tensors.encode(tensors.of(parameters))
        contents = {MODEL: self._description, WEIGHTS: weights, **self._state_files()}
        name = folders.folder_name(pass_number, batches)
        self.last_path = self._folder.add_checkpoint(name, contents, state.best_pass)
        if runner.options.keep_last:
            self._folder.prune(runner.options.keep_last, state.best_pass)
        runner.reporter.saved(self.last_path)

    def restore(self, saved: SavedRun) -> bool:
        """Restore the weights, the optimiser, the counters and the scores of an unfinished pass.

        Returns:
            Whether the run has the seed that it had, and so the same order of batches.
        """
        learner, parameters, stored = self._learner, self._runner.machine.parameters, saved.state
        with files.damage_in(saved.folder / STATE):
            averaged = tensors.of_floats(parameters) if learner.optimiser.averages else ()
            raw = {name: saved.arrays[f"raw/{name}"] for name in averaged}
            tensors.restore(parameters, saved.weights | raw, saved.folder)
            learner.state = schema.read(RunState, stored["progress"], "progress")
            learner.optimiser.restore(stored["optimiser"], saved.arrays)
            learner.logged.restore(stored["logged"])
            learner.recent.restore(stored["recent"])
            for tally in (learner.logged, learner.recent):
                tally.report("train", learner.state.pass_number)  # which fails on scores that cannot be
            has_same_seed: bool = stored["conditions"]["seed"] == self._runner.seed
        if not self._runner.ranks.is_first:
            learner.logged.scores.clear()
            learner.recent.scores.clear()
        self.last_path, self._saved_updates = saved.folder, learner.optimiser.counts.update
        return has_same_seed

    def best_weights(self, best_pass: int | None) -> Array | None:
        """The flat weights of an earlier run's best pass, or None. It renews `best`, which a kill may have left old."""
        path = self._folder.mark_best(best_pass) if self._folder and best_pass is not None else None
        weights = checkpoint.load_parameters(path, self._runner.job.graph).flat if path else None
        return self._runner.ranks.broadcast(weights)

    @cached_property
    def _description(self) -> bytes:
        return files.to_json(checkpoint.describe(self._runner.job))

    def _state_files(self) -> dict[str, bytes]:
        """The contents of state.json and state.safetensors, by name."""
        learner, machine = self._learner, self._runner.machine
        counts, arrays = learner.optimiser.state()
        if learner.optimiser.averages:
            arrays |= {f"raw/{name}": values for name, values in tensors.of_floats(machine.parameters).items()}
        conditions = Conditions(
            seed=self._runner.seed,
            threads=machine.threads,
            memory_budget=machine.memory_budget,
            truncate=machine.truncate,
            num_passes=learner.conditions.num_passes,
            precision=learner.precision,
        )
        state = {
            "conditions": schema.write(Conditions, conditions),
            "progress": schema.write(RunState, learner.state),
            "ranks": self._runner.ranks.size,
            "optimiser": counts,
            "logged": learner.logged.state(),
            "recent": learner.recent.state(),
        }
        return {STATE: files.to_json(state), STATE_TENSORS: tensors.encode(arrays)}


def _state_before(folder: RunFolder, start_pass: int) -> RunState:
    """Where an earlier run of ours stood at the start of a pass, as far as that is known."""
    file = folder.path / folders.folder_name(start_pass - 1) / STATE
    if not (start_pass and file.exists()):
        return RunState()
    with files.damage_in(file):
        state: RunState = schema.read(RunState, files.from_json(file, files.verified(file))["progress"], "progress")
    return state if state.pass_number == start_pass else RunState()  # a renamed checkpoint is of another run
