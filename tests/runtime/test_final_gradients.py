"""A listener hears of each gradient once it is final, in one order however the batch is run."""

import numpy as np
import pytest
from mpi_scenarios import tagger
from random_graphs import random_case

from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Batching


class Listener:
    """Copies what it hears of, and what is still to come."""

    def __init__(self, machine):
        self.gradients, self.order, self.heard, self.at_first = machine.gradients, [], {}, None

    def buckets(self, finals):
        self.names = list(finals)
        return [(name,) for name in finals]

    def hear(self, bucket):
        self.order.append(self.names[bucket])
        self.heard[self.names[bucket]] = self.gradients.dense(self.names[bucket])
        self.at_first = self.at_first or {name: self.gradients.dense(name) for name in self.names}


def listen(graph, parameters, batch, **options):
    machine = RecurrentGradientMachine(graph, parameters, **options)
    listener = Listener(machine)
    cost = machine.backward(batch, listener=listener).cost
    assert cost == machine.backward(batch).cost
    for name in machine.gradients.trainable:
        np.testing.assert_array_equal(listener.heard.get(name, 0), machine.gradients.dense(name), name)
    return listener


@pytest.mark.parametrize("seed", range(20))
def test_what_is_heard_is_final(seed):
    listen(*random_case(seed), threads=1 + seed % 2, guarded=seed % 3 == 0)


def test_the_order_is_the_same_in_parts_in_windows_and_with_no_sample():
    job = tagger([600, 2, 90, 80, 70])
    (batch,) = job.train.batches(Batching(5))
    whole = listen(job.graph, None, batch.fields, threads=2)
    last = whole.order[-1]
    assert whole.heard[last].any() and not whole.at_first[last].any()  # backward had not got that far
    assert listen(job.graph, None, batch.fields, threads=2, memory_budget=100_000).order == whole.order
    idle = listen(job.graph, None, {name: value.slice(0, 0) for name, value in batch.fields.items()})
    assert idle.order == whole.order and not any(each.any() for each in idle.heard.values())
