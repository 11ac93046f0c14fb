"""In JAX, the cells whose state is a vector: a scan over each padded document, with the words' products taken out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from benchmarks import jax_models
from benchmarks.jax_models import ABSENT, Weights
from benchmarks.workloads import VOCABULARY, WIDTH, Columns, Workload, gaps_of

States = tuple[Array, ...]


def gru(weights: Weights, states: States, given: Array, gap: Array) -> States:
    return (jax_models.gru(given, states[0], weights["recurrent"]),)


def decay_gru(weights: Weights, states: States, given: Array, gap: Array) -> States:
    return gru(weights, (jnp.exp(-jax.nn.relu(gap * weights["rows"][0])) * states[0],), given, gap)


def min_gru(weights: Weights, states: States, given: Array, gap: Array) -> States:
    raw, update = jnp.split(given, 2, axis=1)
    return (states[0] + sigmoid(update) * (jnp.where(raw >= 0, raw + 0.5, sigmoid(raw)) - states[0]),)


def lru(weights: Weights, states: States, given: Array, gap: Array) -> States:
    (real, imaginary), (rate, phase), driven = states, jnp.exp(weights["rows"]), jnp.split(given, 2, axis=1)
    cosine, sine = jnp.exp(-rate) * jnp.cos(phase), jnp.exp(-rate) * jnp.sin(phase)
    gamma = (-jnp.expm1(-2 * rate)) ** 0.5
    return cosine * real - sine * imaginary + gamma * driven[0], sine * real + cosine * imaginary + gamma * driven[1]


def slstm(weights: Weights, states: States, given: Array, gap: Array) -> States:
    (h, c, n, m), (i, f, z, o) = states, jnp.split(given + states[0] @ weights["recurrent"], 4, axis=1)
    kept = m + jax.nn.log_sigmoid(f)
    m = jnp.maximum(i, kept)
    i, f = jnp.exp(i - m), jnp.exp(kept - m)
    c, n = f * c + i * jnp.tanh(z), f * n + i
    h = sigmoid(o) * c / n
    return h, c, n, m


# By name: the step, its states and its gates.
CELLS: dict[str, tuple[Callable[..., States], int, int]] = {
    "gru": (gru, 1, 3),
    "decay_gru": (decay_gru, 1, 3),
    "min_gru": (min_gru, 1, 2),
    "lru": (lru, 2, 2),
    "slstm": (slstm, 4, 4),
}


class Documents(jax_models.Network):
    """A cell over each document's words, and the mean of its outputs."""

    def __init__(self, name: str, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.step, self.count, self.gates = CELLS[name]

    def shapes(self) -> dict[str, tuple[int, int]]:
        hidden, gates = self.hidden, self.gates * self.hidden
        others = {"recurrent": (hidden, gates), "rows": (2, hidden), "output": (2 * hidden + WIDTH, hidden)}
        return {"table": (VOCABULARY, WIDTH), "words": (WIDTH, gates), **others}

    def prepare(self, batch: Columns) -> tuple[Array, ...]:
        words = jax_models.block(batch["words"], 64, ABSENT)
        gaps = jnp.asarray([gaps_of(each) for each in words.tolist()])
        return words, gaps, jnp.asarray(batch["label"])

    def states(self, weights: Weights, words: Array, gaps: Array, labels: Array) -> Array:
        def advance(states: States, inputs: tuple[Array, Array]) -> tuple[States, States]:
            states = self.step(weights, states, *inputs)
            return states, states if self.step is lru else states[:1]

        x, is_real = weights["table"][words], (words != ABSENT)[..., None]
        _, outputs = jax.lax.scan(advance, (self.zeros(words),) * self.count, (x @ weights["words"], gaps))
        y = jnp.concatenate([*outputs, x], axis=2) @ weights["output"] if self.step is lru else outputs[0]
        return (y * is_real).sum(axis=0) / is_real.sum(axis=0)


def train(workload: Workload, patience: float) -> float | None:
    """Seconds for the fastest pass, or None for a cell that is not here."""
    return jax_models.train(workload, patience, partial(Documents, workload.model)) if workload.model in CELLS else None
