"""Small jobs, and data in memory, for the tests of training."""

from dataclasses import replace

import numpy as np

from rgm import Model
from rgm import layers as L
from rgm.metrics.reporters import Reporter
from rgm.ragged import InputType
from rgm.ragged.nested import from_nested
from rgm.readers.source import Batch
from rgm.spec.options import Conditions

WORDS = 70
TYPES = {"words": InputType("ids", WORDS, 1), "label": InputType("ids", 3)}


class Samples:
    def __init__(self, samples, types=TYPES):
        self.samples, self.input_types, self.sample_count = samples, types, len(samples)

    def batches(self, batching, pass_number=0):
        order = np.random.default_rng([batching.seed, pass_number]).permutation(len(self.samples))
        for start in range(0, len(order), batching.size):
            chosen = order[start : start + batching.size]
            types = self.input_types.items()
            fields = {name: from_nested([self.samples[at][name] for at in chosen], kind) for name, kind in types}
            yield Batch(fields, lambda sample, chosen=chosen: f"line {chosen[sample] + 1}")


def sentences(count, seed=0, shift=0):
    """The label follows from the first word. The last words of the vocabulary never occur."""
    random = np.random.default_rng(seed)
    lists = [(random.zipf(1.3, random.integers(1, 5)) % (WORDS - 9)).tolist() for _ in range(count)]
    return Samples([{"words": words, "label": (words[0] + shift) % 3} for words in lists])


def job_of(network, types=TYPES, **sources):
    return replace(network.build_job(types), **sources)


def classifier(*, table=None, weight=None, drop_rate=None, width=19, dev=None, test=None, count=22, **settings):
    with L.Network() as network:
        L.settings(**{"batch_size": 4, "learning_rate": 0.02, "num_passes": 3, **settings})
        attribute = L.ParamAttr(name="table", initial_std=0.5, **table or {})
        words = L.embedding_layer(L.data_layer("words", WORDS), width, name="vectors", param_attr=attribute)
        extra = L.ExtraAttr(drop_rate=drop_rate)
        hidden = L.fc_layer(words, 5, name="hidden", param_attr=L.ParamAttr(**weight or {}), layer_attr=extra)
        scores = L.fc_layer(L.first_seq(hidden), 3, L.SoftmaxActivation(), name="scores")
        L.outputs(L.classification_cost(scores, L.data_layer("label", 3)))
    return job_of(network, train=sentences(count), dev=dev, test=test)


class Recorder(Reporter):
    def __init__(self):
        self.logs, self.reports, self.folders, self.prints, self.statistics = [], [], [], [], []

    def logged(self, so_far, recent):
        self.logs.append((so_far, recent))

    def finished(self, report):
        self.reports.append(report)

    def saved(self, folder):
        self.folders.append(folder.name)

    def printed(self, batch, values, gradients):
        self.prints.append((values, gradients))

    def profiled(self, timings):
        self.timings = timings

    def measured(self, statistics):
        self.statistics.append(statistics)


def fitted(job, reporter=None, **options):
    """A model and its reports after training. Options that open a model go to it, and the rest to `fit`."""
    opening = {name: options.pop(name) for name in [*options] if name in vars(Conditions())}
    model = Model(job, **opening)
    model.reporter = reporter or Recorder()
    return model, model.fit(**options)
