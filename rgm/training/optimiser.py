"""Updating parameters from their gradients, on the machine's threads."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rgm.codegen.instructions import Instruction
from rgm.errors import ConfigError
from rgm.graph.nodes import Parameter
from rgm.kernels.memory import allocate, round_up
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.runtime.gradients import Gradients, share_of
from rgm.runtime.threads import TaskList, ThreadPool
from rgm.spec.settings import Settings, check_counters, check_number
from rgm.training import optimiser_kernels as updates
from rgm.training.catch_up import DeferredTable

METHODS = {
    "momentum": updates.MOMENTUM,
    "adagrad": updates.ADAGRAD,
    "decayed_adagrad": updates.DECAYED_ADAGRAD,
    "rmsprop": updates.RMSPROP,
    "adadelta": updates.ADADELTA,
    "adam": updates.ADAM,
    "adamw": updates.ADAM,
    "adamax": updates.ADAMAX,
}
PLANES = ("velocity", "squares", "other", "last_factor", "mean", "earlier_mean")
EARLIER_MEAN = updates.MEAN + 1
SHORTEST_WINDOW = 10_000  # updates, until a pass has shown itself to be shorter
STAGGER = 208  # floats between planes, so that the same element of each does not fall in one cache set


@dataclass
class UpdateCounts:
    """The optimiser's counters, which a checkpoint stores. All but `rate` count updates."""

    update: int = 0
    rate: float = 0.0
    decayed_at: int = 0  # the last end of a pass, when lazy rows took the decay that they were owed
    averaged_at: int = 0  # when lazy rows last joined the average together
    window: int = 0
    earlier_window: int = 0
    shortest_window: int = SHORTEST_WINDOW
    last_pass: int = 0

    def __post_init__(self) -> None:
        check_number(self, "rate", below=math.inf)
        check_counters(self, "update", "shortest_window")
        check_counters(self, "decayed_at", "averaged_at", "window", "earlier_window", "last_pass", at_most=self.update)


class Optimiser:
    """Updates parameters from their gradients, with clipping, weight decay and parameter averaging.

    Its state is held in planes: arrays that are laid out as the flat parameters are, one for each name in `PLANES`.
    A table with `sparse_update` is lazy: a row catches up with decay and averaging when it is next used.

    Args:
        settings: The method and its constants.
        gradients: The machine's gradients, which also know its parameters.
        pool: The threads that share the work.
        portable: Give the same bits on every processor, as ranks must. That forgoes a shortcut in Adam.
        deferrable: What `deferrable_tables` gives. With any, the caller must `catch_up` before it reads parameters.
    """

    def __init__(
        self,
        settings: Settings,
        gradients: Gradients,
        pool: ThreadPool,
        portable: bool = False,
        deferrable: Mapping[str, list[str]] | None = None,
    ) -> None:
        self.settings, self.gradients, self.parameters, self.pool = settings, gradients, gradients.parameters, pool
        self.counts = UpdateCounts()
        self.averages = settings.average_window > 0
        specifications = self.parameters.specifications
        self._rules = {name: _rule(settings, specifications[name], portable) for name in gradients.trainable}
        self._lazy = [name for name, rule in self._rules.items() if rule[updates.LAZY]]
        self._last_used = {
            name: allocate(len(self.parameters[name]), np.int64) for name in (*gradients.tables, *self._lazy)
        }
        self._stride = round_up(len(self.parameters.flat), 1024) + STAGGER
        self._planes = allocate(len(PLANES) * self._stride).reshape(len(PLANES), -1)  # unused ones take no memory
        self._now, self._clock = allocate(4), allocate(4, np.int64)
        self._history = allocate(4 * updates.HISTORY).reshape(-1, 4)
        self._deferred = {
            name: self._deferred_table(name, fields)
            for name, fields in (deferrable or {}).items()
            if name in gradients.tables and self._rows_to_visit(self._rules[name]) != updates.ROWS_USED
        }
        self._tasks = TaskList([list(self._instructions(thread, pool.size)) for thread in range(pool.size)])

    def catch_up(self, batch: Mapping[str, Ragged] | None = None) -> None:
        """Complete the deferred updates of the rows that a batch uses, or of all. Other methods do so themselves."""
        for table in self._deferred.values():
            table.catch_up(batch)

    def update(self, rate: float) -> None:
        """One step along the gradients that the machine holds."""
        counts, method, limit = self.counts, self.settings.learning_method, self.settings.gradient_clipping_norm
        counts.update += 1
        counts.rate = rate
        if self.averages:
            counts.window += 1
        correction = 1 / (1 - method.beta1**counts.update)
        if method.name != "adamax":
            correction *= math.sqrt(1 - method.beta2**counts.update)
        scale = limit / max(limit, math.sqrt(self.gradients.squared_norm)) if limit else 1.0
        self._now[:] = rate, correction, scale, 1 / counts.window if self.averages else 0
        self._history[counts.update % updates.HISTORY] = self._now
        self._clock[:] = counts.update, counts.decayed_at, counts.averaged_at, counts.window
        self.pool.run(self._tasks.jobs, work=self.gradients.sweep_work)
        self.parameters.changed()
        if counts.update % updates.HISTORY == 0:
            self.catch_up()
        if self.averages and self._window_is_full():
            self._settle_average()
            self._planes[EARLIER_MEAN], self._planes[updates.MEAN] = self._planes[updates.MEAN], 0
            counts.earlier_window, counts.window = counts.window, 0

    def finish_pass(self) -> None:
        """Give the rows of `sparse_update` tables the decay that they are owed."""
        counts = self.counts
        if counts.decayed_at == counts.update:  # a run that stopped between passes comes here again
            return
        self._settle_average()
        for name in self._lazy:
            rule, weights = self._rules[name], self.parameters.region(self.parameters.flat, name)
            if rule[updates.L1] or rule[updates.DIVISOR]:
                rate = np.float32(counts.rate * rule[updates.RATE_FACTOR])
                rates = self._missed_updates(name, counts.decayed_at) * rate
                if updates.MOMENTUM < rule[updates.METHOD] < updates.ADAM:
                    rates = rates * self._plane(updates.LAST_FACTOR, name)
                sizes = np.maximum(np.abs(weights) - rates * rule[updates.L1], 0) / (1 + rates * rule[updates.DIVISOR])
                np.copysign(sizes, weights, out=weights)
                self.parameters.changed()
        counts.last_pass, counts.decayed_at = counts.update - counts.decayed_at, counts.update
        counts.shortest_window = min(counts.shortest_window, counts.update)

    def averaged(self) -> Array:
        """A copy of `parameters.flat` with the averaged weights, if averaging is on, for tests and checkpoints."""
        self.catch_up()
        counts, flat = self.counts, self.parameters.flat.copy()
        if total := counts.window + counts.earlier_window:
            for name in self._rules:
                mean = self._mean(name)
                earlier = (self._plane(EARLIER_MEAN, name) - mean) * np.float32(counts.earlier_window / total)
                self.parameters.region(flat, name)[:] = mean + earlier
        return flat

    def using_average(self) -> AbstractContextManager[None]:
        """Hold the averaged weights in the parameters for a while, if averaging is on."""
        self.catch_up()
        return self.using(self.averaged()) if self.averages else nullcontext()

    @contextmanager
    def using(self, flat: Array) -> Iterator[None]:
        """Hold other weights in the parameters for a while. They are laid out as `parameters.flat`."""
        self.catch_up()
        raw = self.parameters.flat.copy()
        self.set_weights(flat)
        try:
            yield
        finally:
            self.set_weights(raw)

    def set_weights(self, flat: Array) -> None:
        """Replace all the float parameters with an array that is laid out as `parameters.flat`."""
        self.catch_up()
        self.parameters.flat[:] = flat
        self.parameters.changed()

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The counters and views of the arrays, which are all that `restore` needs."""
        self.catch_up()
        arrays = {f"last_used/{name}": rows for name, rows in self._last_used.items()}
        for name, rule in self._rules.items():
            arrays |= {f"{PLANES[plane]}/{name}": self._plane(plane, name) for plane in self._planes_of(rule)}
        return asdict(self.counts), arrays

    def restore(self, counts: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Take up a saved `state`. Raises `ConfigError` if an array is missing or any value cannot be."""
        self.counts = UpdateCounts(**{name: counts[name] for name in asdict(self.counts)})
        self._clock[updates.UPDATE] = self.counts.update
        for table in self._deferred.values():
            table.current[:] = self.counts.update
        for name, array in self.state()[1].items():
            if name not in arrays or (arrays[name].dtype, arrays[name].shape) != (array.dtype, array.shape):
                raise ConfigError(f"the saved state of the optimiser has no '{name}' of {array.dtype} {array.shape}")
            array[:] = arrays[name]
            kind = name.partition("/")[0]
            lowest = 0 if kind in ("last_used", "squares", "last_factor") else -math.inf
            if not ((lowest <= array) & (array <= (self.counts.update if kind == "last_used" else math.inf))).all():
                raise ConfigError(f"the optimiser's '{name}' holds a value that is out of range")

    def _planes_of(self, rule: Array) -> list[int]:
        """The planes that a parameter with this rule uses."""
        method = rule[updates.METHOD]
        is_needed = {
            updates.VELOCITY: method >= updates.ADAM or rule[updates.KEEP_1],
            updates.SQUARES: method != updates.MOMENTUM,
            updates.OTHER: method in (updates.RMSPROP, updates.ADADELTA),
            updates.LAST_FACTOR: updates.MOMENTUM < method < updates.ADAM and rule[updates.LAZY],
            updates.MEAN: self.averages,
            EARLIER_MEAN: self.averages,
        }
        return [plane for plane in is_needed if is_needed[plane]]

    def _plane(self, plane: int, name: str) -> Array:
        return self.parameters.region(self._planes[plane], name)

    def _missed_updates(self, name: str, since: int) -> Array:
        """For each row of a table, the updates since it was last used or since `since`, [height, 1]."""
        missed: Array = self.counts.update - np.maximum(self._last_used[name], since)
        return missed.astype(np.float32)[:, None]

    def _mean(self, name: str) -> Array:
        """A parameter's mean over the current window. A lazy row counts unchanged for the updates that it missed."""
        mean = self._plane(updates.MEAN, name)
        if name in self._lazy and self.counts.window:
            shares = self._missed_updates(name, self.counts.averaged_at) / np.float32(self.counts.window)
            mean = mean + (self.parameters[name] - mean) * shares
        return mean

    def _settle_average(self) -> None:
        """Bring the average of all rows up to date."""
        self.catch_up()
        if self.averages:
            for name in self._lazy:
                self._plane(updates.MEAN, name)[:] = self._mean(name)
        self.counts.averaged_at = self.counts.update

    def _window_is_full(self) -> bool:
        counts, stated = self.counts, self.settings.max_average_window
        wanted = min(stated or counts.last_pass or math.inf, int(counts.update * self.settings.average_window))
        return counts.window >= max(wanted, min(counts.shortest_window, stated or math.inf))

    def _instructions(self, thread: int, threads: int) -> Iterator[Instruction]:
        """One thread's share of an update."""
        for name, rule in self._rules.items():
            arrays = [self.parameters.region(each, name) for each in (self.parameters.flat, self.gradients.flat)]
            arrays.append(self._plane(updates.VELOCITY, name))
            (height, width), shared = arrays[0].shape, (rule, self._now, self._clock)
            if name not in self._last_used:
                parts = [share_of(array.ravel(), thread, threads) for array in arrays]
                yield Instruction(updates.update_dense, (*parts, self._stride, len(parts[0]), *shared))
                continue
            table, last_used = (*arrays, self._stride, width, *shared), self._last_used[name]
            used = self.gradients.used(name) if name in self.gradients.tables else None
            changing = self._rows_to_visit(rule)
            if deferred := self._deferred.get(name):
                operands = (*table, used, last_used, height, thread, threads, deferred.current)
                yield Instruction(updates.update_current_rows, operands)
                continue
            if used is None or changing == updates.ROWS_USED:
                yield Instruction(updates.update_used_rows, (*table, used, last_used, height, thread, threads))
                continue
            # Words are numbered by frequency, so each thread takes stripes from all over the table.
            stripe = round_up(-(-height // (8 * threads)), 16)
            for start in range(thread * stripe, height, threads * stripe):
                rows = start, min(start + stripe, height)
                yield Instruction(updates.update_table, (*table, used[1:], last_used, *rows, changing, None))

    def _deferred_table(self, name: str, fields: list[str]) -> DeferredTable:
        weights, rule = self.parameters.region(self.parameters.flat, name), self._rules[name]
        table = weights, self._plane(updates.VELOCITY, name), self._stride, weights.shape[1], rule
        operands = (*table, self._history, self._clock, self._last_used[name], self._rows_to_visit(rule), None)
        return DeferredTable(fields, len(weights), operands, self.pool)

    def _rows_to_visit(self, rule: Array) -> int:
        """Which rows of a table an update can change. One with no gradient, state or decay stays as it is."""
        if rule[updates.LAZY]:
            return updates.ROWS_USED
        if self.averages or rule[updates.L2 : updates.WEIGHT_DECAY + 1].any():
            return updates.ALL_ROWS
        forgets = rule[updates.KEEP_1] or rule[updates.METHOD] > updates.ADAGRAD
        return updates.ROWS_EVER_USED if forgets else updates.ROWS_USED


def _rule(settings: Settings, parameter: Parameter, portable: bool) -> Array:
    """A parameter's constants for the kernels, in the order that `optimiser_kernels` gives."""
    method, rule = settings.learning_method, np.zeros(updates.PORTABLE + 1, np.float32)
    code, l1 = METHODS[method.name], parameter.l1_rate or 0.0
    l2 = settings.l2_rate if parameter.l2_rate is None else parameter.l2_rate
    if code >= updates.ADAM:
        if parameter.momentum:
            raise ConfigError(f"parameter '{parameter.name}' has a momentum, which {method.name} cannot use; set beta1")
        keeps = method.beta1, 1 - method.beta1, method.beta2, 1 - method.beta2
        decays = (l2, l1, method.weight_decay, 0.0) if parameter.sparse_update else (l2, l1, 0.0, method.weight_decay)
    else:
        momentum = method.momentum if parameter.momentum is None else parameter.momentum
        keeps = (momentum, 0.0, 1.0, 1.0) if code == updates.ADAGRAD else (momentum, 0.0, method.rho, 1 - method.rho)
        decays = (0.0, l1, l2, 0.0) if l1 or parameter.sparse_update else (l2, 0.0, 0.0, 0.0)
    limit = settings.gradient_clipping_threshold or math.inf
    rule[:] = code, parameter.learning_rate, limit, *keeps, method.epsilon, *decays, parameter.sparse_update, portable
    return rule
