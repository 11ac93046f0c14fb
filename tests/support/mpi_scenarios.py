"""Jobs that tests run both alone and as ranks: `mpiexec -n 4 python mpi_scenarios.py FOLDER NAME...`.

Each rank stores what it found, with the collective calls that it made, and dawdles at random before every call.
"""

import pickle
import random
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from training_jobs import Recorder, Samples, classifier, fitted, job_of, sentences

from rgm import layers as L
from rgm.distributed import reduction
from rgm.distributed.sharing import current_ranks, joined
from rgm.errors import RgmError
from rgm.kernels import cache, target
from rgm.ragged import InputType
from rgm.training.optimiser import METHODS


def trained(job, **options):
    recorder = Recorder()
    model, reports = fitted(job, recorder, **{"threads": 1, "log_period": 2, **options})
    reports = [*reports, *(recent for _, recent in recorder.logs)]
    figures = [(each.data, each.samples, [each.cost, *each.evaluators.values()]) for each in reports]
    printed = [value.array for pair in recorder.prints for values in pair for value in values.values()]
    return {"weights": dict(model.parameters), "figures": figures, "printed": printed}


def tagger(lengths, quantised=False, **settings):
    """Its parameters become final in another order than they lie in, and it has evaluators of every kind of state."""
    types = {"words": InputType("ids", 50, 1), "tags": InputType("ids", 3, 1), "odd": InputType("ids", 2, 1)}
    with L.Network() as network:
        L.settings(**{"batch_size": 5, "learning_rate": 0.01, "num_passes": 2, **settings})
        words = L.embedding_layer(L.data_layer("words", 50), 8, param_attr=L.ParamAttr(initial_std=0.5))
        words = L.weight_only_linear(words, 16) if quantised else words
        states = L.simple_gru(L.dropout_layer(words, 0.2), 7, name="states")
        tags, odd = L.data_layer("tags", 3), L.data_layer("odd", 2)
        guess, parity = (L.fc_layer([states, words], size, L.SoftmaxActivation()) for size in (3, 2))
        L.chunk_evaluator([L.maxid_layer(guess), tags], chunk_scheme="IOB", num_chunk_types=1)
        L.auc_evaluator(parity, odd)
        L.outputs(L.classification_cost(guess, tags), L.classification_cost(parity, odd))
    lists = [np.random.default_rng(seed).integers(50, size=length) for seed, length in enumerate(lengths)]
    data = Samples([{"words": w.tolist(), "tags": (w % 3).tolist(), "odd": (w % 2).tolist()} for w in lists], types)
    return job_of(network, types, train=data, test=data)


def five_samples(folder):
    return trained(classifier(count=5, batch_size=5, drop_rate=0.3, test=sentences(7, 1)))


def one_sample(folder):
    return trained(classifier(count=1, test=sentences(1, 1)))


def lazy_rows(folder):
    return trained(classifier(table={"sparse_update": True, "l2_rate": 0.1}, average_window=0.5))


def large_catalogue(folder):
    """The table's updates are deferred, and the softmax is computed in bands."""
    types = {"words": InputType("ids", 8192, 1), "label": InputType("ids", 4100)}
    with L.Network() as network:
        L.settings(batch_size=5, learning_rate=0.01, num_passes=2, learning_method=L.MomentumOptimizer(0.9))
        bag = L.pooling_layer(L.embedding_layer(L.data_layer("words", 8192), 32), L.AvgPooling())
        L.outputs(L.classification_cost(L.fc_layer(bag, 4100, L.SoftmaxActivation()), L.data_layer("label", 4100)))
    return trained(job_of(network, types, train=Samples(sentences(16).samples, types)))


def threads_and_clipping(folder):
    job = tagger([3, 9, 0, 1, 4, 6] * 5, batch_size=13, gradient_clipping_norm=0.5)
    return trained(job, threads=1 + current_ranks().rank % 3)


def windows(folder):
    """One rank has to cut its sample, while the others pause at each bucket."""
    return trained(tagger([600, 2, 3, 4, 5], learning_rate=1e-4), memory_budget=100_000)


def quantised(folder):
    return trained(tagger([3, 9, 2, 1, 4, 6], quantised=True))


def printing(folder):
    return trained(classifier(count=6), print_layers=("hidden",), print_gradients=("scores",))


def early_stopping(folder):
    job = classifier(dev=sentences(9, shift=1), num_passes=30, early_stopping=2)
    return trained(job, save_dir=folder / "stopped")


def resumable(folder):
    return trained(tagger([3, 9, 2, 1, 4, 6] * 3), save_dir=folder / "run", saving_period_by_batches=3)


def resumed(folder):
    return trained(tagger([3, 9, 2, 1, 4, 6] * 3), save_dir=folder / "other", resume=True)


def lopsided(folder):
    """One token of cost 10 and nine of cost 0. Only the first sample has any row for the second cost's layer."""
    types = {"x": InputType("dense", 1, 1), "rare": InputType("dense", 1, 1)}
    with L.Network() as network:
        L.settings(batch_size=2, learning_rate=1.0, num_passes=1, learning_method=L.MomentumOptimizer(0.0))
        x, weight = L.data_layer("x", 1), L.ParamAttr(name="w", initial_std=0.0)
        L.sum_evaluator(x, name="per_token")
        rare = L.fc_layer(L.data_layer("rare", 1), 1, L.LinearActivation(), param_attr=weight, bias_attr=False)
        L.outputs(L.sum_cost(x), L.sum_cost(rare))
    data = Samples([{"x": [[10.0]], "rare": [[3.0]]}, {"x": [[0.0]] * 9, "rare": []}], types)
    return trained(job_of(network, types, train=data))


def event_layers(folder):
    """A sample draws the same items on whichever rank it lands."""
    types = {"item": InputType("ids", 30, 1), "price": InputType("dense", 1, 1), "next": InputType("ids", 30, 1)}
    with L.Network() as network:
        L.settings(batch_size=5, learning_rate=0.01, num_passes=2)
        item, price, wanted = (L.data_layer(name, kind.size) for name, kind in types.items())
        table = L.ParamAttr("table", initial_std=0.5)
        steps = L.history_layer(L.embedding_layer(item, 8, param_attr=table), L.cross_layer(item, price, 4), 0.2)
        state = L.residual_rnn(L.fields_layer([steps, L.set_layer(steps, 3), L.summary_layer(price, item)], 8))
        weight = L.recency_weights(0 * price + 1, 2)
        L.outputs(L.item_cost(L.item_softmax(state, 30, item, param_attr=table), wanted, weight, sampled=4))
    lists = [np.random.default_rng(seed).integers(30, size=1 + seed % 6) for seed in range(13)]
    samples = [{"item": x[:-1].tolist(), "price": (x[1:, None] / 30).tolist(), "next": x[1:].tolist()} for x in lists]
    return trained(job_of(network, types, train=Samples(samples, types)))


def cells(folder):
    types = {"x": InputType("dense", 2, 1), "gap": InputType("dense", 1, 1)}
    with L.Network() as network:
        L.settings(batch_size=5, learning_rate=0.001, num_passes=2)
        x, gap = (L.data_layer(name, kind.size) for name, kind in types.items())
        kinds = (L.lstm, L.gru, L.min_gru, L.lru, L.slstm, L.mamba2, L.gated_delta, L.self_attention)
        states = [L.decay_gru(x, 4, gap), *(kind(x, 4) for kind in kinds)]
        L.outputs(L.regression_cost(L.fc_layer(states, 1), gap))
    rows = [np.random.default_rng(seed).random((seed * 7 % 40, 3)) for seed in range(13)]
    samples = [{"x": each[:, :2].tolist(), "gap": each[:, 2:].tolist()} for each in rows]
    return trained(job_of(network, types, train=Samples(samples, types)))


def processors(folder):
    """The weights after each method, for ranks that may have unlike processors."""
    load = cache.load

    def load_alone(kernel):  # a miss would compile every module for the other processor
        cache._compile([kernel.function.__module__])
        return load(kernel)

    shrinking, lazy = {"l1_rate": 1e-3, "l2_rate": 1e-2}, {"sparse_update": True, "l2_rate": 0.1}
    jobs = {method: classifier(learning_method=method) for method in METHODS}
    jobs["shrinking"] = classifier(learning_method="momentum", weight=shrinking, gradient_clipping_norm=0.5)
    jobs["lazy"] = classifier(learning_method="adagrad", table=lazy, average_window=0.5)
    with patch.object(cache, "load", load_alone):
        return target.CPU, {name: trained(job)["weights"] for name, job in jobs.items()}


def disagreements(folder):
    is_odd, job, messages = current_ranks().rank == 2, classifier(), {}
    changed = sentences(22)
    changed.samples[5]["label"] ^= changed.samples[5]["label"] or 1
    for name, odd_job, options in (
        ("graph", classifier(width=20), {}),
        ("settings", classifier(learning_rate=0.5), {}),
        ("flags", job, {"seed": 7}),
        ("weights", replace(job, initial_values={"table": np.ones((70, 19))}), {}),
        ("values", replace(job, train=changed), {}),
        ("length", replace(job, train=sentences(3)), {}),
    ):
        try:
            trained(odd_job if is_odd else job, **options if is_odd else {})
        except RgmError as error:
            messages[name] = str(error)
    return messages


def main(folder, *names):
    with joined() as ranks:
        start, calls, reduction.BUCKET_BYTES = ranks.start, [], 400

        def dawdle(collective, *arguments):
            calls.append(collective)
            time.sleep(random.random() / 500 if random.random() < 0.2 else 0)
            return start(collective, *arguments)

        ranks.start = dawdle
        found = {name: globals()[name](Path(folder)) for name in names}
    Path(folder, f"{ranks.rank}.pickle").write_bytes(pickle.dumps({**found, "calls": calls, "hash": hash("seed")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
