"""A forward pass that waits for the gradients of its outputs, as a layer within another framework's model must."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rgm.errors import ConfigError, DataError
from rgm.kernels.jit import pointer_to
from rgm.machine.windows.borders import padded_rows
from rgm.machine.windows.budget import BudgetedRun
from rgm.ragged import Ragged
from rgm.runtime.results import Result, combine, in_sample_order
from rgm.runtime.work import WorkItem


class Tape:
    """The values of a forward pass, with what backward needs. Make one with `RecurrentGradientMachine.record`.

    What it needs lies in the machine's own memory. If the machine has run anything else since, `backward` first runs
    forward again, with the same dropout masks.

    Args:
        run: The batch, and the program to run on it.
        lock: The machine's lock.

    Attributes:
        values: The value of each layer that was asked for.
    """

    def __init__(self, run: BudgetedRun, lock: threading.RLock) -> None:
        self._run, self._lock, self._version = run, lock, run.executor.parameters.version
        self._parts = run.parts()
        self._work = self._forward()
        outputs, shards = run.executable.program.results.values, run.executor.shards[: len(self._work)]
        self.values = {
            name: self._joined([shard.read(output, run.batch) for shard in shards]) for name, output in outputs.items()
        }

    def backward(self, cotangents: Mapping[str, ArrayLike]) -> Result:
        """Run backward from the gradients of the values, and leave the parameters' in the machine's `gradients`.

        Args:
            cotangents: By layer, the gradient of its rows, [n_rows, size]. One that is left out counts as zeros.

        Returns:
            A result that has the `gradients` which `record` was asked for.

        Raises:
            ConfigError: The parameters have changed since the forward pass.
            DataError: A gradient is for no recorded layer, or has another shape than its rows.
        """
        executor, executable = self._run.executor, self._run.executable
        if unknown := cotangents.keys() - self.values.keys():
            raise DataError(f"there is a gradient for '{min(unknown)}', whose value was not recorded")
        gradients = {name: self._checked(name, cotangents.get(name)) for name in executable.program.cotangents}
        with self._lock:
            if executor.parameters.version != self._version:
                raise ConfigError("the parameters have changed since the forward pass, so it has no gradient now")
            is_held = self._work and executor.shards[0].samples is self._work[0].samples
            work = self._work if is_held else self._forward()
            self._work = []  # backward overwrites what forward left
            parts = [{name: padded_rows(each.take(item.samples)) for name, each in gradients.items()} for item in work]
            for shard, part in zip(executor.shards, parts, strict=False):
                for name, rows in part.items():
                    shard.set(executable.program.cotangents[name], pointer_to(rows, "Floats"))
            executor.gradients.reached.clear()
            executor.end(work)
            executor.gradients.merge(executor.pool, len(work))
            results = [executable.result(shard, self._run.batch) for shard in executor.shards[: len(work)]]
            return combine(results, self._joined)

    def _forward(self) -> list[WorkItem]:
        run = self._run
        for shard in run.executor.shards:
            shard.has_gradients = False
        if (work := run.begin(self._parts)) is None:
            replace(run, plan_only=True).microbatches()  # which raises any fault in the data
            raise DataError("this batch does not fit into the memory budget whole, as it must to wait for backward")
        run.executor.advance(work, run.executable.program.forward_until)
        return work

    def _joined(self, values: list[Ragged]) -> Ragged:
        return in_sample_order(values, self._parts)

    def _checked(self, name: str, gradient: ArrayLike | None) -> Ragged:
        value = self.values[name]
        rows = np.zeros_like(value.array) if gradient is None else np.asarray(gradient, np.float32)
        if rows.shape != value.array.shape:
            raise DataError(f"the gradient of '{name}' has shape {rows.shape}, but its rows have {value.array.shape}")
        return Ragged.trusted(rows, value.offsets)
