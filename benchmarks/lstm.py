"""One LSTM's weights as plain arrays, which every contestant loads, and its float64 definition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import VOCABULARY, WIDTH

Array = NDArray[Any]
GATES = "ifgo"  # input, forget, candidate and output, as the arrays here hold them


@dataclass(frozen=True)
class Lstm:
    input: Array  # [width, 4 * hidden]
    recurrent: Array  # [hidden, 4 * hidden]
    bias: Array  # [4 * hidden]

    @classmethod
    def drawn(cls, width: int, hidden: int) -> Lstm:
        random = np.random.default_rng(0)
        shapes = (width, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,)
        return cls(*(random.standard_normal(shape, np.float32) * shape[0] ** -0.5 for shape in shapes))

    @property
    def hidden(self) -> int:
        return len(self.recurrent)

    def ordered(self, gates: str) -> tuple[Array, Array, Array]:
        """The arrays, with the gates in another library's order."""
        columns = np.arange(4 * self.hidden).reshape(4, -1)[[GATES.index(gate) for gate in gates]].ravel()
        return self.input[:, columns], self.recurrent[:, columns], self.bias[columns]

    def outputs(self, inputs: Array) -> Array:
        """[steps, batch, width] -> [steps, batch, hidden]."""
        output = state = np.zeros((inputs.shape[1], self.hidden))
        outputs, recurrent = [], self.recurrent.astype(np.float64)
        for given in inputs.astype(np.float64) @ self.input + self.bias:
            i, f, g, o = np.split(given + output @ recurrent, 4, axis=1)
            state = _sigmoid(f) * state + _sigmoid(i) * np.tanh(g)
            output = _sigmoid(o) * np.tanh(state)
            outputs.append(output)
        return np.stack(outputs)


@dataclass(frozen=True)
class Classifier:
    """Embeds words, reads them with an LSTM, and gives the probabilities of the classes from its last output."""

    table: Array
    lstm: Lstm
    scores: Array

    @classmethod
    def drawn(cls, hidden: int, classes: int) -> Classifier:
        random = np.random.default_rng(1)
        table, scores = (random.standard_normal(s, np.float32) for s in ((VOCABULARY, WIDTH), (hidden, classes)))
        return cls(table, Lstm.drawn(WIDTH, hidden), scores * hidden**-0.5)

    def probabilities(self, words: list[int]) -> Array:
        odds = np.exp(self.lstm.outputs(self.table[words][:, None])[-1, 0] @ self.scores)
        return np.asarray(odds / odds.sum())


def padded(sentences: list[list[int]]) -> tuple[Array, Array]:
    """[steps, batch] ids and their lengths."""
    lengths = list(map(len, sentences))
    steps = max(lengths)
    ids = np.array([each + [0] * (steps - len(each)) for each in sentences], np.int64)
    return np.ascontiguousarray(ids.T), np.array(lengths, np.int32)


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))
