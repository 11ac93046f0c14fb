"""In JAX, the models for which PyTorch has no fused kernel: scans within one compiled step, Adam included.

Lengths are rounded up, so that few shapes are compiled. Neither that nor making the batches ready is timed.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import harness
from benchmarks.workloads import LETTERS, PARAMETERS, VOCABULARY, WIDTH, Columns, Workload, measurements

Weights = dict[str, Array]
ABSENT = -1


def block(sequences: Sequence[list[int]], multiple: int, fill: int = 0) -> Array:
    steps = max(map(len, sequences))
    steps += -steps % multiple
    return jnp.asarray(np.array([each + [fill] * (steps - len(each)) for each in sequences], np.int32).T)


def mean_cost(scores: Array, labels: Array) -> Array:
    present = labels != ABSENT
    chosen = jnp.take_along_axis(jax.nn.log_softmax(scores), jnp.where(present, labels, 0)[..., None], axis=-1)
    return -jnp.sum(chosen[..., 0] * present) / present.sum()


def gru(given: Array, before: Array, recurrent: Array) -> Array:
    """In the form that needs only one product a step."""
    (reset, update, candidate), recalled = jnp.split(given, 3, axis=1), jnp.split(before @ recurrent, 3, axis=1)
    candidate = jnp.tanh(candidate + jax.nn.sigmoid(reset + recalled[0]) * recalled[2])
    return before + jax.nn.sigmoid(update + recalled[1]) * (candidate - before)


class Network:
    def __init__(self, hidden: int, classes: int) -> None:
        self.hidden, self.classes = hidden, classes

    def zeros(self, words: Array) -> Array:
        return jnp.zeros((words.shape[1], self.hidden))

    def encoded(self, given: Array, is_real: Array, recurrent: Array) -> tuple[Array, Array]:
        """A GRU's last state and all its states, over a padded block of projected inputs."""

        def step(before: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            state = jnp.where(inputs[1], gru(inputs[0], before, recurrent), before)
            return state, state

        return jax.lax.scan(step, self.zeros(given), (given, is_real))


class Cell(Network):
    def shapes(self) -> dict[str, tuple[int, int]]:
        square = self.hidden, self.hidden
        return {"table": (VOCABULARY, WIDTH), "words": (WIDTH, 2 * self.hidden), "gate": square, "candidate": square}

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        return block(batch["words"], 8), block(batch["label"], 8, ABSENT)

    def states(self, weights: Weights, words: Array, labels: Array) -> Array:
        def step(before: Array, given: Array) -> tuple[Array, Array]:
            gate, candidate = jnp.split(given, 2, axis=1)
            gate = jax.nn.sigmoid(gate + before @ weights["gate"])
            state = before + gate * (jnp.tanh(candidate + (gate * before) @ weights["candidate"]) - before)
            return state, state

        return jax.lax.scan(step, self.zeros(words), weights["table"][words] @ weights["words"])[1]


class Chained(Network):
    """A dialogue is one scan over its words. The outer cell runs at every word, and counts at an utterance's last."""

    def shapes(self) -> dict[str, tuple[int, int]]:
        gates = dict.fromkeys(("inner", "utterance", "outer"), (self.hidden, 3 * self.hidden))
        return {"table": (VOCABULARY, WIDTH), "words": (WIDTH, 3 * self.hidden), **gates}

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        words, labels = [list(chain.from_iterable(each)) for each in batch["words"]], []
        for utterances, acts in zip(batch["words"], batch["label"], strict=True):
            ends = np.cumsum(list(map(len, utterances)))
            spread = np.full(ends[-1], ABSENT)
            spread[ends - 1] = acts
            labels.append(spread.tolist())
        return block(words, 128), block(labels, 128, ABSENT)

    def states(self, weights: Weights, words: Array, labels: Array) -> Array:
        def step(memories: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            (state, dialogue), (given, is_last) = memories, inputs
            state = gru(given, state, weights["inner"])
            advanced = gru(state @ weights["utterance"], dialogue, weights["outer"])
            return (jnp.where(is_last, advanced, state), jnp.where(is_last, advanced, dialogue)), state

        inputs = weights["table"][words] @ weights["words"], labels[..., None] != ABSENT
        return jax.lax.scan(step, (self.zeros(words), self.zeros(words)), inputs)[1]


class Attend(Network):
    def shapes(self) -> dict[str, tuple[int, int]]:
        return {
            "letter table": (LETTERS, WIDTH),
            "sound table": (self.classes, WIDTH),
            "energy": (self.hidden, 1),
            **dict.fromkeys(("key", "query"), (self.hidden, self.hidden)),
            **dict.fromkeys(("letters", "sounds"), (WIDTH, 3 * self.hidden)),
            **dict.fromkeys(("encoder", "attended", "decoder"), (self.hidden, 3 * self.hidden)),
        }

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        is_real = block(batch["words"], 2, ABSENT)[..., None] != ABSENT
        return block(batch["words"], 2), is_real, block(batch["before"], 2), block(batch["label"], 2, ABSENT)

    def states(self, weights: Weights, letters: Array, is_real: Array, sounds: Array, labels: Array) -> Array:
        def decode(before: Array, given: Array) -> tuple[Array, Array]:
            energies = jnp.tanh(keys + before @ weights["query"]) @ weights["energy"]
            attended = jnp.sum(jax.nn.softmax(jnp.where(is_real, energies, -1e9), axis=0) * encoded, axis=0)
            state = gru(given + attended @ weights["attended"], before, weights["decoder"])
            return state, state

        given = weights["letter table"][letters] @ weights["letters"]
        summary, encoded = self.encoded(given, is_real, weights["encoder"])
        keys = encoded @ weights["key"]
        return jax.lax.scan(decode, summary, weights["sound table"][sounds] @ weights["sounds"])[1]


class Events(Network):
    """The measurements are flat rows, which are added into a padded block of moments."""

    def shapes(self) -> dict[str, tuple[int, int]]:
        gates = dict.fromkeys(("moments", "recurrent"), (self.hidden, 3 * self.hidden))
        return {"table": (PARAMETERS, 2 * self.hidden), **gates}

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        ids, values, places = measurements(batch)
        extra = 0, -len(ids) % 1024
        rows = np.pad(ids, extra), np.pad(values, (extra, (0, 0))), np.pad(places, extra, constant_values=ABSENT)
        is_real = block([[1] * len(stay) for stay in batch["words"]], 16)[..., None] > 0
        return *map(jnp.asarray, rows), is_real, jnp.asarray(batch["label"])

    def states(
        self, weights: Weights, ids: Array, values: Array, places: Array, is_real: Array, labels: Array
    ) -> Array:
        intercept, slope = jnp.split(weights["table"][ids], 2, axis=1)
        moments = jax.ops.segment_sum(jax.nn.relu(intercept + values * slope), places, is_real.size)
        given = (moments @ weights["moments"]).reshape(*is_real.shape[:2], -1)
        return self.encoded(given, is_real, weights["recurrent"])[0]


class Linear(Network):
    """The gates are computed before the scan, which is left with one multiply-add."""

    def shapes(self) -> dict[str, tuple[int, int]]:
        return {
            "table": (VOCABULARY, WIDTH),
            "lower": (WIDTH, 2 * self.hidden),
            "upper": (self.hidden, 2 * self.hidden),
        }

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        return block(batch["words"], 128, ABSENT), jnp.asarray(batch["label"])

    def states(self, weights: Weights, words: Array, labels: Array) -> Array:
        def step(before: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            state = inputs[0] * before + inputs[1]
            return state, state

        states, is_real = weights["table"][words], (words != ABSENT)[..., None]
        for layer in ("lower", "upper"):
            gate, candidate = jnp.split(states @ weights[layer], 2, axis=2)
            gate = jax.nn.sigmoid(gate)
            states = jax.lax.scan(step, self.zeros(words), (1 - gate, gate * candidate))[1]
        return (states * is_real).sum(axis=0) / is_real.sum(axis=0)


MODELS: dict[str, Any] = {model.__name__.lower(): model for model in (Cell, Chained, Attend, Events, Linear)}


def train(workload: Workload, patience: float, model: Any = None) -> float:
    """Seconds for the fastest pass."""
    network, random = (model or MODELS[workload.model])(workload.hidden, workload.classes), np.random.default_rng(0)
    shapes = {**network.shapes(), "scores": (workload.hidden, workload.classes)}

    def cost(weights: Weights, batch: tuple[Array, ...]) -> Array:
        return mean_cost(network.states(weights, *batch) @ weights["scores"], batch[-1])

    @partial(jax.jit, donate_argnums=0)
    def update(state: dict[str, Any], batch: tuple[Array, ...], count: Array) -> dict[str, Any]:
        gradients = jax.grad(cost)({name: each[0] for name, each in state.items()}, batch)
        return {name: _adam(*each, gradients[name], count) for name, each in state.items()}

    def learn(batches: Sequence[tuple[Array, ...]]) -> None:
        nonlocal state, count
        for batch in batches:
            count += 1
            state = update(state, batch, np.float32(count))
        jax.block_until_ready(state)

    starts = {name: random.standard_normal(shape, np.float32) * WIDTH**-0.5 for name, shape in shapes.items()}
    state = {name: (jnp.asarray(each), jnp.zeros(each.shape), jnp.zeros(each.shape)) for name, each in starts.items()}
    count, batches = 0, [network.prepare(batch) for batch in workload.batches()]
    one_of_each_shape = {tuple(part.shape for part in batch): batch for batch in batches}
    learn([*one_of_each_shape.values(), batches[0]])
    return min(harness.timings(lambda: learn(batches), patience))


def _adam(value: Array, mean: Array, square: Array, gradient: Array, count: Array) -> tuple[Array, Array, Array]:
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    step = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    return value - step * mean / (jnp.sqrt(square) + 1e-8), mean, square
