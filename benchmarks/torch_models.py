"""The models in PyTorch, on its fused recurrent kernels where there are any, and with as little padding as pays.

`prepare` makes a batch ready, outside the timing, and `forward` gives its cost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from benchmarks import harness
from benchmarks.workloads import LETTERS, PARAMETERS, VOCABULARY, WIDTH, Columns, Workload, measurements

IGNORED = -100
BUCKET_BORDERS = (0.25, 0.5, 0.75, 0.9, 0.97)  # narrow at the long end, where lengths spread most
SLOW_PASS = 10.0  # seconds


class Block:
    """Sequences padded to [steps, count]."""

    def __init__(self, sequences: Sequence[list[int]], fill: int = 0) -> None:
        self.ids = rnn.pad_sequence(list(map(torch.tensor, sequences)), padding_value=fill)
        self.ends = ends_of(sequences)


def ends_of(sequences: Sequence[Sequence[Any]]) -> tuple[Tensor, Tensor]:
    """The index of each sequence's last step."""
    return torch.tensor([len(each) - 1 for each in sequences]), torch.arange(len(sequences))


def packed(sequences: list[Any]) -> rnn.PackedSequence:
    return rnn.pack_sequence(list(map(torch.tensor, sorted(sequences, key=len, reverse=True))))


class Blocks:
    """Several blocks that share one lookup, since each lookup's gradient is a whole table."""

    def __init__(self, groups: Sequence[Sequence[list[int]]]) -> None:
        self.blocks = list(map(Block, groups))
        self.ids = torch.cat([block.ids.view(-1) for block in self.blocks])
        self.sizes = [block.ids.numel() for block in self.blocks]

    def embedded(self, table: nn.Embedding) -> list[tuple[Tensor, tuple[Tensor, Tensor]]]:
        parts = zip(table(self.ids).split(self.sizes), self.blocks, strict=True)
        return [(rows.unflatten(0, block.ids.shape), block.ends) for rows, block in parts]


class Network(nn.Module):
    def __init__(self, hidden: int, classes: int, vocabulary: int = VOCABULARY, width: int = WIDTH) -> None:
        super().__init__()
        self.hidden, self.table, self.scores = hidden, nn.Embedding(vocabulary, width), nn.Linear(hidden, classes)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        raise NotImplementedError

    def cost(self, states: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.scores(states), labels, ignore_index=IGNORED)


class Hier(Network):
    """Sentences are sorted into buckets by length."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.over_words, self.over_sentences = nn.LSTM(WIDTH, hidden), nn.LSTM(hidden, hidden)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        documents = batch["words"]
        sentences = list(chain.from_iterable(documents))
        order = np.argsort(list(map(len, sentences)))
        parts = np.split(order, [int(share * len(order)) for share in BUCKET_BORDERS])
        buckets = Blocks([[sentences[number] for number in part] for part in parts if len(part)])
        places = torch.from_numpy(order.argsort()).split(list(map(len, documents)))
        return buckets, rnn.pad_sequence(list(places)), ends_of(documents), torch.tensor(batch["label"])

    def forward(self, buckets: Blocks, places: Tensor, ends: tuple[Tensor, Tensor], labels: Tensor) -> Tensor:
        sentences = torch.cat([self.over_words(words)[0][last] for words, last in buckets.embedded(self.table)])
        return self.cost(self.over_sentences(functional.embedding(places, sentences))[0][ends], labels)


class Chained(Network):
    """The n-th utterances of all dialogues run together, with the longest dialogues first."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.over_words, self.over_utterances = nn.GRU(WIDTH, hidden), nn.GRUCell(hidden, hidden)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        def by_turn(dialogues: list[Any]) -> list[list[Any]]:
            ordered = sorted(dialogues, key=len, reverse=True)
            return [[each[turn] for each in ordered if turn < len(each)] for turn in range(len(ordered[0]))]

        return Blocks(by_turn(batch["words"])), torch.tensor(list(chain.from_iterable(by_turn(batch["label"]))))

    def forward(self, turns: Blocks, labels: Tensor) -> Tensor:
        dialogue, utterances = torch.zeros(turns.blocks[0].ids.shape[1], self.hidden), []
        for words, last in turns.embedded(self.table):
            dialogue = _first(dialogue, words.shape[1])
            utterances.append(self.over_words(words, dialogue.unsqueeze(0))[0][last])
            dialogue = self.over_utterances(utterances[-1], dialogue)
        return self.cost(torch.cat(utterances), labels)


class Cell(Network):
    """Packed, with the words' products taken out of the loop."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.from_words = nn.Linear(WIDTH, 2 * hidden)
        self.to_gate = nn.Parameter(hidden**-0.5 * torch.randn(hidden, hidden))
        self.to_candidate = nn.Parameter(hidden**-0.5 * torch.randn(hidden, hidden))

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        words = packed(batch["words"])
        return words.data, words.batch_sizes.tolist(), packed(batch["label"]).data

    def forward(self, words: Tensor, live: list[int], labels: Tensor) -> Tensor:
        for_gate, for_candidate = self.from_words(self.table(words)).chunk(2, dim=1)
        state, states = for_gate.new_zeros(live[0], self.hidden), []
        for gate, candidate in zip(for_gate.split(live), for_candidate.split(live), strict=True):
            state = _first(state, len(gate))
            gate = gate.addmm(state, self.to_gate).sigmoid_()
            state = state.lerp(candidate.addmm(gate * state, self.to_candidate).tanh_(), gate)
            states.append(state)
        return self.cost(torch.cat(states), labels)


class Attend(Network):
    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes, LETTERS)
        self.sounds = nn.Embedding(classes, WIDTH)
        self.encoder, self.decoder = nn.GRU(WIDTH, hidden), nn.GRUCell(hidden + WIDTH, hidden)
        self.to_key, self.to_query = nn.Linear(hidden, hidden, bias=False), nn.Linear(hidden, hidden, bias=False)
        self.to_energy = nn.Linear(hidden, 1, bias=False)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        letters = Block(batch["words"])
        barred = -1e9 * (Block(batch["words"], IGNORED).ids == IGNORED).unsqueeze(2)
        return letters, barred, Block(batch["before"]).ids, Block(batch["label"], IGNORED).ids.view(-1)

    def forward(self, letters: Block, barred: Tensor, before: Tensor, labels: Tensor) -> Tensor:
        encoded, _ = self.encoder(self.table(letters.ids))
        keys, states = self.to_key(encoded), [encoded[letters.ends]]
        for sound in self.sounds(before).unbind():
            energies = self.to_energy((keys + self.to_query(states[-1])).tanh_()) + barred
            attended = (energies.softmax(dim=0) * encoded).sum(dim=0)
            states.append(self.decoder(torch.cat((attended, sound), dim=1), states[-1]))
        return self.cost(torch.cat(states[1:]), labels)


class Fixed(Network):
    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.stack = nn.LSTM(WIDTH, hidden, num_layers=2)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        return Block(batch["words"]).ids, torch.tensor(batch["label"])

    def forward(self, words: Tensor, labels: Tensor) -> Tensor:
        return self.cost(self.stack(self.table(words))[0][-1], labels)


class Items(Network):
    """Packed, so that no padding reaches the softmax."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes, classes, hidden)
        self.gru, self.scores = nn.GRU(hidden, hidden), nn.Linear(hidden, classes, bias=False)
        self.table.weight = self.scores.weight

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        return packed(batch["words"]), packed(batch["label"]).data

    def forward(self, items: rnn.PackedSequence, labels: Tensor) -> Tensor:
        states, _ = self.gru(rnn.PackedSequence(self.table(items.data), items.batch_sizes))
        return self.cost(states.data, labels)


class Events(Network):
    """The measurements are flat rows, which are added into a padded block of moments."""

    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes, PARAMETERS, 2 * hidden)
        self.gru = nn.GRU(hidden, hidden)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        block = torch.zeros(max(map(len, batch["words"])), len(batch["words"]), self.hidden)
        return *map(torch.from_numpy, measurements(batch)), block, ends_of(batch["words"]), torch.tensor(batch["label"])

    def forward(
        self, ids: Tensor, values: Tensor, places: Tensor, zeros: Tensor, ends: tuple[Tensor, Tensor], labels: Tensor
    ) -> Tensor:
        intercept, slope = self.table(ids).chunk(2, dim=1)
        moments = zeros.flatten(0, 1).index_add(0, places, intercept.addcmul(values, slope).relu_())
        return self.cost(self.gru(moments.view_as(zeros))[0][ends], labels)


class Tagger(Network):
    def __init__(self, hidden: int, classes: int) -> None:
        super().__init__(hidden, classes)
        self.lstm = nn.LSTM(WIDTH, hidden)

    def prepare(self, batch: Columns) -> tuple[Any, ...]:
        return Block(batch["words"]).ids, Block(batch["label"], IGNORED).ids.view(-1)

    def forward(self, words: Tensor, labels: Tensor) -> Tensor:
        return self.cost(self.lstm(self.table(words))[0].flatten(0, 1), labels)


def _first(rows: Tensor, count: int) -> Tensor:
    """A slice costs a copy in backward, so take one only when it drops rows."""
    return rows if len(rows) == count else rows[:count]


MODELS = {model.__name__.lower(): model for model in (Hier, Chained, Cell, Attend, Fixed, Items, Events, Tagger)}
Maker = Callable[[int, int], Network]  # takes the hidden size and the number of classes


def learner(workload: Workload, model: Maker | None = None) -> tuple[Callable[[Sequence[Any]], None], list[Any]]:
    """A function that trains on some ready batches, and all of the workload's."""
    torch.set_flush_denormal(True)
    network = (model or MODELS[workload.model])(workload.hidden, workload.classes)
    adam = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    def learn(batches: Sequence[Any]) -> None:
        for batch in batches:
            with torch.autocast("cpu", enabled=workload.precision == "bfloat16"):
                cost = network(*batch)
            cost.backward()
            adam.step()
            adam.zero_grad()

    return learn, [network.prepare(batch) for batch in workload.batches()]


def train(workload: Workload, patience: float, model: Maker | None = None) -> float:
    """Seconds for the fastest pass, on one thread or on all."""
    learn, batches = learner(workload, model)
    trial, estimates = batches[: max(1, len(batches) // 8)], {}
    learn(trial)
    for threads in dict.fromkeys((harness.CORES, 1)):
        torch.set_num_threads(threads)
        estimates[threads] = harness.seconds(lambda: learn(trial)) * len(batches) / len(trial)
    best, times = min(estimates, key=estimates.__getitem__), []
    for threads, estimate in estimates.items():
        # The other count gets a turn too, unless the trial was clear or long enough to settle it.
        if threads == best or estimate < min(SLOW_PASS, 1.3 * estimates[best]):
            torch.set_num_threads(threads)
            times += harness.timings(lambda: learn(batches), patience)
    return min(times)


def train_each(workloads: Sequence[Workload], patience: float) -> list[float]:
    return [train(workload, patience) for workload in workloads]
