"""The optimisers' kernels against a plain float64 twin that is fed the same gradients."""

import math
from dataclasses import replace

import numpy as np
import pytest
from training_jobs import classifier

from rgm import Model
from rgm import layers as L
from rgm.errors import ConfigError
from rgm.layers.statements.settings import OPTIMISERS
from rgm.machine import RecurrentGradientMachine
from rgm.readers.source import Batching
from rgm.spec.settings import Settings
from rgm.training.optimiser import Optimiser
from rgm.training.schedules import learning_rate


class Twin:
    """One parameter, with every row visited at every update."""

    def __init__(self, settings, parameter, values):
        self.settings, self.parameter, self.method = settings, parameter, settings.learning_method
        self.w = values.astype(np.float64)
        self.v, self.squares, self.other, self.r = (np.zeros_like(self.w) for _ in range(4))
        self.owed = np.zeros((len(values), 1))
        self.l1 = parameter.l1_rate or 0.0
        self.l2 = settings.l2_rate if parameter.l2_rate is None else parameter.l2_rate
        self.is_adam = self.method.name.startswith("adam")
        self.divisor = self.l2 * bool(self.l1 or parameter.sparse_update) * (not self.is_adam)
        if parameter.sparse_update and self.method.name == "adamw":
            self.divisor = self.method.weight_decay
        self.history = []

    def update(self, g, used, rate, t):
        limit = self.settings.gradient_clipping_threshold or np.inf
        self.rate, before = rate * self.parameter.learning_rate, dict(vars(self))
        (self.adam if self.is_adam else self.descend)(np.clip(g, -limit, limit), t)
        self.owed = self.owed + 1
        self.shrink()
        if self.parameter.sparse_update:
            for name in ("w", "v", "squares", "other", "r"):
                setattr(self, name, np.where(used, getattr(self, name), before[name]))
            self.owed = np.where(used, 0, before["owed"] + 1)
        self.history.append(self.w)

    def shrink(self):
        rates = self.rate * (1 if self.is_adam or self.method.name == "momentum" else self.r) * self.owed
        self.w = np.sign(self.w) * np.maximum(np.abs(self.w) - rates * self.l1, 0) / (1 + rates * self.divisor)
        self.owed = np.zeros_like(self.owed)

    def adam(self, g, t):
        method, g = self.method, g + self.l2 * self.w
        self.v = method.beta1 * self.v + (1 - method.beta1) * g
        if method.name == "adamax":
            self.squares = np.maximum(method.beta2 * self.squares, np.abs(g))
            step = self.v / np.where(self.squares, self.squares, 1)
        else:
            self.squares = method.beta2 * self.squares + (1 - method.beta2) * g**2
            step = math.sqrt(1 - method.beta2**t) * self.v / (np.sqrt(self.squares) + method.epsilon)
        kept = 1 if self.parameter.sparse_update else 1 - self.rate * method.weight_decay
        self.w = kept * self.w - self.rate / (1 - method.beta1**t) * step

    def descend(self, g, t):
        name, rho, epsilon = self.method.name, self.method.rho, self.method.epsilon
        moving = rho * self.squares + (1 - rho) * g**2
        self.squares = self.squares + g**2 if name == "adagrad" else moving if t > 1 or name == "adadelta" else g**2
        if name == "adadelta":
            self.r = np.sqrt((self.other + epsilon) / (self.squares + epsilon))
            self.other = rho * self.other + (1 - rho) * (self.r * g) ** 2
        else:
            self.other = rho * self.other + (1 - rho) * g * (name == "rmsprop")
            self.r = 1 if name == "momentum" else 1 / np.sqrt(self.squares - self.other**2 + epsilon)
        momentum = self.method.momentum if self.parameter.momentum is None else self.parameter.momentum
        self.v = momentum * self.v - self.rate * self.r * (g + (0 if self.divisor else self.l2) * self.w)
        self.w = self.w + self.v


class Window:
    """How many of the latest updates the average spans."""

    def __init__(self, settings):
        self.share, self.stated = settings.average_window, settings.max_average_window
        self.most = self.stated or math.inf
        self.least, self.count, self.earlier = min(10000, self.most), 0, 0

    def update(self, t):
        self.count += 1
        if self.count >= self.least and self.count >= min(self.most, int(t * self.share)):
            self.earlier, self.count = self.count, 0

    def finish_pass(self, t, batches):
        self.least, self.most = min(self.least, t), self.stated or batches


METHODS = {
    "sgd": {},
    "momentum": {"momentum": 0.8},
    "adagrad": {},
    "decayed_adagrad": {"rho": 0.8, "epsilon": 1e-3},
    "rmsprop": {"rho": 0.8, "epsilon": 1e-3},
    "adadelta": {"rho": 0.8, "epsilon": 1e-2},
    "adam": {"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3},
    "adamw": {"epsilon": 1e-4, "weight_decay": 0.5},
    "adamax": {"beta1": 0.8, "beta2": 0.9},
}
LAZY = {"sparse_update": True}
FEATURES = {
    "plain": {},
    "narrow": {"width": 1},
    "l2": {"regularization": L.L2Regularization(0.001), "weight": {"l2_rate": 0.3, "learning_rate": 0.5}},
    "l1": {"table": {"l1_rate": 0.002, "l2_rate": 0.001}, "weight": {"l1_rate": 0.1}},
    "static": {"table": {"is_static": True}, "regularization": 0.1, "average_window": 0.5},
    "clipped": {"gradient_clipping_threshold": 0.05, "gradient_clipping_norm": 1.5, "width": 32},
    "averaged": {"average_window": 0.3},
    "lazy": {"table": LAZY},
    "lazy decay": {"table": {**LAZY, "l1_rate": 0.002, "l2_rate": 0.01}, "weight": {**LAZY, "l2_rate": 0.1}},
    "lazy averaged": {"table": {**LAZY, "l2_rate": 0.01}, "model_average": L.ModelAverage(1, 4)},
}


@pytest.mark.parametrize("deferrable", [{}, {"table": ["words"]}], ids=["eager", "deferred"])
@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize("method", METHODS)
def test_kernels_equal_the_twin(method, feature, deferrable):
    job = classifier(learning_method=OPTIMISERS[method](**METHODS[method]), **FEATURES[feature])
    settings, machine = job.settings, RecurrentGradientMachine(job.graph, threads=1 + len(method + feature) % 3)
    optimiser = Optimiser(settings, machine.gradients, machine.executor.pool, deferrable=deferrable)
    window, t = Window(settings), 0
    start = {name: values.copy() for name, values in machine.parameters.items()}
    twins = {name: Twin(settings, job.graph.parameters[name], start[name]) for name in machine.gradients.trainable}

    def compare():
        averaged = optimiser.averaged()
        for name, twin in twins.items():
            mean = np.mean(twin.history[-window.count - window.earlier :], 0) if settings.average_window else twin.w
            np.testing.assert_allclose(machine.parameters[name], twin.w, rtol=1e-5, atol=2e-6, err_msg=name)
            np.testing.assert_allclose(machine.parameters.region(averaged, name), mean, rtol=1e-5, atol=2e-6)

    for pass_number in range(3):
        for batch in job.train.batches(Batching(4), pass_number):
            optimiser.catch_up(batch.fields)
            machine.backward(batch.fields)
            gradients = {name: machine.gradients.dense(name).astype(np.float64) for name in twins}
            norm, t = math.sqrt(sum((each**2).sum() for each in gradients.values())), t + 1
            scale, rate = min(1, (settings.gradient_clipping_norm or math.inf) / norm), 0.03 / t**0.3
            for name, twin in twins.items():
                used = np.isin(np.arange(len(twin.w)), batch.fields["words"].array)[:, None] | (name != "table")
                twin.update(scale * gradients[name], used, rate, t)
            optimiser.update(rate)
            window.update(t)
        compare()
        optimiser.finish_pass()
        window.finish_pass(t, 6)
        for twin in twins.values():
            twin.shrink()
        compare()
    for name, values in machine.parameters.items():
        assert np.array_equal(values, start[name]) == (name not in twins)


@pytest.mark.parametrize(
    ("schedule", "a", "b", "more", "rate"),
    [
        ("constant", 0, 0, {}, 2),
        ("poly", 0.1, 0.5, {}, 1),
        ("exp", 0.25, 20, {}, 0.25),
        ("discexp", 0.25, 20, {}, 0.5),
        ("linear", 0.01, 0.1, {}, 1.7),
        ("linear", 0.1, 0.1, {}, 0.1),
        ("caffe_poly", 60, 2, {}, 0.5),
        ("caffe_poly", 20, 2, {}, 0),
        ("manual", 0, 0, {"learning_rate_args": "29:1,30:0.5,99:0.1"}, 1),
        ("manual", 0, 0, {"learning_rate_args": "5:1,9:0.1"}, 0.2),
        ("pass_manual", 0, 0, {"learning_rate_args": "1:1,2:0.5,99:0.1"}, 1),
        ("cosine", 0, 0, {}, 1.5),
        ("cosine", 40, 1, {}, 1.5),
        ("cosine", 10, 0.1, {}, 0.1),
        ("constant", 0, 0, {"warmup_batches": 20}, 0.5),
        ("constant", 0, 0, {"warmup_batches": 4}, 2),
    ],
)
def test_schedules(schedule, a, b, more, rate):
    decay = {"learning_rate_decay_a": a, "learning_rate_decay_b": b}
    settings = Settings(learning_rate=2, learning_rate_schedule=schedule, **decay, **more)
    assert learning_rate(settings, samples=30, batch_size=10, update=5, pass_number=2, run_samples=60) == pytest.approx(
        rate
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number above 0, not 0"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"learning_rate": math.nan}, "learning_rate must be a number"),
        ({"learning_rate": "fast"}, "learning_rate must be a number"),
        ({"learning_method": "adan"}, "Did you mean 'adam'"),
        ({"learning_method": L.AdamOptimizer}, "must be an optimiser"),
        ({"learning_rate_schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"learning_rate_schedule": "exp"}, "needs a learning_rate_decay_b"),
        ({"learning_rate_schedule": "manual", "learning_rate_args": "10"}, "must look like"),
        ({"learning_rate_args": "10:1"}, "not for 'poly'"),
        ({"is_async": True}, "is_async=True is not supported"),
    ],
)
def test_bad_settings_are_refused_with_their_place(given, message):
    with pytest.raises(ConfigError, match=rf"training_jobs.py:\d+: .*{message}"):
        classifier(**given)


def test_adam_refuses_a_parameters_momentum():
    with pytest.raises(ConfigError, match="'table' has a momentum"):
        Model(classifier(learning_method="adam", table={"momentum": 0.5})).fit()


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ({"learning_method": "adam", "regularization": 0.1, "gradient_clipping_threshold": 1}, 1),
        ({"learning_method": "adamax", "learning_rate_schedule": "linear", "learning_rate_decay_a": 1e-5}, 1),
        ({"learning_method": "adam"}, 0),
        ({"learning_method": "adamw", "regularization": 0.1}, 0),
        ({"regularization": 0.1, "gradient_clipping_threshold": 1, "table": LAZY}, 0),
    ],
)
def test_one_warning_where_the_original_ignored_a_setting(given, count, caplog):
    Model(classifier(**given)).fit()
    assert "the original trainer" not in caplog.text
    Model(replace(classifier(**given), is_legacy=True)).fit()
    assert caplog.text.count("the original trainer ignored") == count
