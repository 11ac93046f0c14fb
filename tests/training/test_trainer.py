"""Training, testing, checking gradients and timing, with their options."""

import json
from dataclasses import replace

import numpy as np
import pytest
from training_jobs import Samples, classifier, fitted, job_of, sentences

import rgm
from rgm import Model, ops
from rgm import layers as L
from rgm.checkpoint import folders
from rgm.errors import RgmError
from rgm.ragged import InputType
from rgm.runtime.resources import parse_size


def train(job, **options):
    return fitted(job, threads=1, **options)[0]


def names_in(folder):
    return [each.name for each in folders.series(folder)]


def test_periods(tmp_path):
    periods = {"log_period": 4, "test_period": 5, "show_parameter_stats_period": 6, "saving_period_by_batches": 5}
    model = train(classifier(test=sentences(5)), save_dir=tmp_path, num_passes=4, saving_period=2, **periods)
    heard = model.reporter
    assert [(each.batches, each.samples, recent.samples) for each, recent in heard.logs] == [(4, 16, 16)] * 4
    assert [each.data for each in heard.reports] == ["test", "train", "test"] * 4
    assert [name for name in heard.folders if len(name) == 10] == ["pass-00000", "pass-00002", "pass-00003"]
    assert names_in(tmp_path)[:3] == ["pass-00000-000005", "pass-00000", "pass-00001-000005"]
    last = heard.statistics[-1][0]
    assert last.max_value == np.abs(model.parameters["table"]).max()
    assert last.mean_gradient == pytest.approx(np.abs(model.machine.gradients.dense("table")).mean())


def test_watching_changes_nothing(tmp_path):
    job = classifier(drop_rate=0.3, average_window=0.5, table={"sparse_update": True}, regularization=0.1)
    watch = {"print_layers": ("hidden",), "print_gradients": ("scores",), "test_period": 2, "log_period": 1}
    watched = train(replace(job, test=sentences(3)), save_dir=tmp_path, saving_period_by_batches=4, **watch)
    np.testing.assert_allclose(watched.parameters.flat, train(job).parameters.flat, atol=1e-6)
    values, gradients = watched.reporter.prints[0]
    assert (len(values["hidden"]), gradients["scores"].array.shape) == (4, (4, 3))
    assert np.array_equal(rgm.load(tmp_path).parameters.flat, watched.parameters.flat)


@pytest.mark.parametrize(("monitor", "sign"), [("cost", 1), ("accuracy", -1), ("classification_error_evaluator", 1)])
def test_early_stopping_keeps_the_best(tmp_path, monitor, sign):
    job = classifier(dev=sentences(30, 1, shift=1), num_passes=50, early_stopping=3, monitor=monitor)
    model = train(job, save_dir=tmp_path, keep_last=1)
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    best = int(np.argmin([sign * {**line["dev"], **line["dev"]["evaluators"]}[monitor] for line in lines]))
    assert [line["pass"] for line in lines] == list(range(best + 4))
    assert names_in(tmp_path) == [f"pass-{best:05d}", f"pass-{best + 3:05d}"]
    for folder in (tmp_path, tmp_path / "best", tmp_path / f"pass-{best:05d}"):
        assert np.array_equal(rgm.load(folder).parameters.flat, model.parameters.flat)
    assert model.evaluate(job.dev)["cost"] == lines[best]["dev"]["cost"]


def test_no_pass_before_min_passes_stays_the_best(tmp_path):
    dev = sentences(30, 1, shift=1)  # whose labels are wrong, so that training makes it worse
    model = train(classifier(dev=dev, num_passes=50, early_stopping=2, min_passes=8), save_dir=tmp_path)
    costs = [json.loads(line)["dev"]["cost"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    best = 7 + int(np.argmin(costs[7:]))
    assert min(costs[:7]) < costs[best] and len(costs) == best + 3
    assert model.evaluate(dev)["cost"] == costs[best]


def test_a_cosine_spans_the_run(tmp_path):
    train(classifier(learning_rate_schedule="cosine", num_passes=2), save_dir=tmp_path)
    rates = [json.loads(line)["learning_rate"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert rates == pytest.approx([0.01 * (1 + np.cos(np.pi * before / 44)) for before in (20, 42)])


def test_a_cosine_over_one_batch_takes_a_whole_step():
    (cosine, _), (constant, _) = (
        fitted(classifier(learning_rate_schedule=name, num_passes=1, count=3)) for name in ("cosine", "constant")
    )
    assert np.array_equal(cosine.parameters.flat, constant.parameters.flat)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"early_stopping": 2}, {}, "needs dev data"),
        ({"monitor": "acuracy"}, {}, "Did you mean 'accuracy'"),
        ({}, {"print_layers": ("hiden",)}, "Did you mean 'hidden'"),
        ({}, {"start_pass": 1}, "needs --save_dir"),
        ({}, {"resume": True}, "needs --save_dir"),
        ({"count": 0}, {}, "has no samples"),
    ],
)
def test_what_cannot_work_is_refused(settings, options, message):
    with pytest.raises(RgmError, match=message):
        train(classifier(**settings), **options)


def test_start_pass_goes_on_from_the_pass_before(tmp_path):
    job = classifier(drop_rate=0.2)
    whole = train(job, save_dir=tmp_path)
    again = train(job, save_dir=tmp_path, start_pass=1)
    assert np.array_equal(again.parameters.flat, whole.parameters.flat)
    assert names_in(tmp_path / "set-aside-1") == again.reporter.folders == ["pass-00001", "pass-00002"]
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 3


def test_testing_several_checkpoints(tmp_path):
    job = classifier(test=sentences(6))
    costs = [each.cost for each in train(job, save_dir=tmp_path).reporter.reports if each.data == "test"]
    reports = Model(job, threads=1).test(save_dir=tmp_path, test_pass=1)
    assert [(each.pass_number, each.cost) for each in reports] == [(1, costs[1]), (2, costs[2])]
    (report,) = Model(job, threads=1).test(save_dir=tmp_path, test_pass=1, num_passes=2)
    assert (report.pass_number, report.cost) == (1, costs[1])
    (tmp_path / "models").write_text(f"{tmp_path}/pass-00002\n\n{tmp_path}/pass-00000\n")
    before = (model := Model(job, threads=1)).evaluate()
    reports = model.test(model_list=tmp_path / "models")
    assert model.evaluate() == before
    assert [each.cost for each in reports] == [costs[2], costs[0]]


def test_predict_output_dir(tmp_path):
    job = classifier(test=sentences(3))
    model = Model(replace(job, graph=replace(job.graph, outputs=("scores", "label"))))
    model.test(predict_output_dir=tmp_path)
    rows = [line.split(";") for line in (tmp_path / "rank-00000").read_text().splitlines()]
    (batch,) = job.test.batches(job.batching())
    wanted = model.machine.forward(batch.fields, ["scores"]).values["scores"].array
    np.testing.assert_allclose([list(map(float, row[0].split())) for row in rows], wanted, rtol=1e-5)
    assert [row[1:] for row in rows] == [[str(label), ""] for label in batch.fields["label"].tolist()]


def test_the_time_job():
    report = Model(classifier(count=8)).time_training(7)
    assert (report.batches, report.samples) == (7, 28)


def test_the_profile_and_the_memory_of_a_pass():
    heard = train(classifier(memory_budget="64MB"), profile=True).reporter
    assert {"hidden", "update"} <= {name for each in heard.timings for name in (each.layer, each.kernel)}
    assert all(0 < each.peak_memory < each.memory_budget == parse_size("64MB") for each in heard.reports)


def scalar_job(build, values):
    types = {"x": InputType("dense", 1, 1)}
    with L.Network() as network:
        L.settings(batch_size=len(values), learning_rate=0.01, num_passes=1)
        L.outputs(L.sum_cost(build(L.data_layer("x", 1))))
    return job_of(network, types, train=Samples([{"x": [[x] for x in each]} for each in values], types))


def doubled(x, activation=None, name="doubled", **more):
    attribute = L.ParamAttr(initial_mean=2.0, initial_std=0.0)
    return L.fc_layer(x, 1, activation or L.LinearActivation(), name, attribute, False, **more)


def test_checkgrad_sees_past_error_clipping_and_catches_a_wrong_rule(monkeypatch):
    def build(x):
        return doubled(doubled(x, layer_attr=L.ExtraAttr(error_clipping_threshold=0.1)), name="again")

    job = scalar_job(build, [[1, 2], [3]])
    assert [each.passed for each in Model(job).check_gradients()] == [True, True]
    monkeypatch.setattr(ops.ClipGradient, "backward", lambda *_: None)
    assert [each.passed for each in Model(job).check_gradients()] == [False, True]


def test_checkgrad_keeps_off_the_corner_of_zero_weights():
    def build(x):
        return L.pooling_layer(L.fc_layer(x, 3, param_attr=L.ParamAttr(initial_std=0.0)), L.MaxPooling())

    model = Model(scalar_job(build, [[1, 2, -4], [3, 5]]))
    assert [each.passed for each in model.check_gradients()] == [True, True]
    assert not model.parameters.flat.any()


def growing(x):
    def step(item):
        before = L.addto_layer([item, L.memory("grown", 1)], name="before")
        return doubled(before, L.ExpActivation(), "grown")

    return L.recurrent_group(step, x, name="loop")


@pytest.mark.parametrize(
    ("build", "values", "message"),
    [
        (lambda x: doubled(doubled(x, L.LogActivation(), "log")), [[1], [2, -1], [3]], "value of layer 'log' is NaN"),
        (growing, [[0], [1, 1, 1, 1, 1], [0]], "value of layer 'grown@loop' is infinite"),
        (lambda x: doubled(doubled(x, L.LogActivation(), "log")), [[1], [6e-39, 1], [3]], "layer 'log'"),
        (doubled, [[1], [1e30], [1]], "gradient of parameter '_doubled.w0' overflows"),
    ],
)
def test_a_nan_stops_training_before_the_weights(build, values, message):
    model = Model(scalar_job(build, values))
    before = model.parameters.flat.copy()
    with pytest.raises(RgmError, match=rf"pass 0, batch 1: .*{message}.* \(line 2\)"):
        model.fit()
    assert np.array_equal(model.parameters.flat, before)
