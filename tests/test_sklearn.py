"""The estimators, within scikit-learn's own tools and under its own checks."""

import importlib.util
import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import rgm
from rgm.sklearn import SequenceClassifier, SequenceRegressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"user": RANDOM.permutation(120) + 500, "age": RANDOM.uniform(20, 80, 120)})
EVENTS = pd.DataFrame(
    {"user": user, "day": f"2024-05-1{day}", "page": RANDOM.choice(["home", "help", "cart"]), "paid": RANDOM.random()}
    for day in range(6)
    for user in sorted(X.user)
)
Y = X.user.map(EVENTS.groupby("user").page.last()) == "help"
QUICK = {"passes": 20, "threads": 1}

# Checks that do not apply, with the reasons.
ANY_LENGTH = "a row of an array is a sequence, which may have any length, so there is no number of features"
NO_TABLE = "a data frame is a table of attributes, and so differs from an array of the same numbers"
NOT_APPLICABLE = {
    **dict.fromkeys(["check_n_features_in", "check_n_features_in_after_fitting"], ANY_LENGTH),
    **dict.fromkeys(["check_classifiers_train", "check_transformer_general"], ANY_LENGTH),
    "check_estimators_empty_data_messages": "sequences may be empty",
    **dict.fromkeys(["check_classifier_data_not_an_array", "check_regressor_data_not_an_array"], NO_TABLE),
    "check_regressors_train": "it wants one column of a table to be singled out, which a sequence has no name for",
    "check_sample_weight_equivalence_on_dense_data": "repeating samples changes the batches, the split and the scaling",
}


@pytest.mark.slow
@parametrize_with_checks(
    [kind(passes=8, size=16, threads=1) for kind in (SequenceClassifier, SequenceRegressor)],
    expected_failed_checks=lambda _: NOT_APPLICABLE,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_cross_validation_and_a_parallel_search_write_no_file(folder):
    model = SequenceClassifier(EVENTS, **QUICK)
    assert cross_val_score(model, X, Y, cv=2, scoring="roc_auc", error_score="raise").min() > 0.95
    search = GridSearchCV(model, {"learning_rate": [1e-7, 0.01]}, cv=2, n_jobs=2, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"learning_rate": 0.01} and search.score(X, Y) > 0.95
    assert not list(folder.iterdir())


def test_embeddings_feed_a_pipeline_and_probabilities_calibrate():
    assert make_pipeline(SequenceClassifier(EVENTS, **QUICK), LogisticRegression()).fit(X, Y).score(X, Y) > 0.95
    assert CalibratedClassifierCV(SequenceClassifier(EVENTS, **QUICK), cv=2).fit(X, Y).score(X, Y) > 0.95


@pytest.mark.parametrize("classes", [(False, True), (-1, 1), ("no", "yes"), ("NA", ""), ("1", "1.0"), (2.0, 5.0)])
def test_classes_keep_their_type(classes):
    y = np.array(classes)[Y.to_numpy(int)]
    model = pickle.loads(pickle.dumps(SequenceClassifier(EVENTS, **QUICK).fit(X, y)))
    assert model.classes_.tolist() == sorted(classes) and model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.95
    for label, chance in zip(model.classes_, model.predict_proba(X)[0], strict=True):
        explanation = model.explain(X, X.user[0], label)
        assert (explanation.label, explanation.prediction) == (label, pytest.approx(chance, abs=1e-5))


def test_a_series_of_labels_keeps_its_name_and_type_and_needs_every_class():
    y = Y.astype("Int64").rename("needs_help")
    model = SequenceClassifier(EVENTS.assign(needs_help=1), drop="needs_help", passes=1).fit(X, y)
    assert model.classes_.dtype == np.int64 and "that needs_help is 1 is" in model.explain(X[:1]).heading
    with pytest.raises(rgm.ConfigError, match="no class '1'"):
        model.explain(X[:1], label="1")
    with pytest.raises(ValueError, match="sample 3 has no class"):
        model.fit(X, Y.astype(str).mask(X.index == 3))


def test_a_fold_fits_only_its_own_samples():
    seen, unseen = X[:60], X.user[60:]
    events = EVENTS.assign(page=EVENTS.page.mask(EVENTS.user.isin(unseen), "secret"))
    events["paid"] += 1000 * events.user.isin(unseen)
    encoding = SequenceClassifier(events, passes=1, held_out=0).fit(seen, Y[:60]).model_.job.encoding
    assert "secret" not in encoding.names("page")
    fit = encoding.to_json()["fits"]["paid"]
    assert max(fit["quantiles"][0] if fit.get("quantiles") else fit["mean"]) < 1


def test_weights_decide_between_samples_that_disagree():
    sequences, y = [["a", "b"], ["b", "a"]] * 40, [0, 0, 1, 1] * 20
    weights = [9, 1, 1, 9] * 20
    model = SequenceClassifier(held_out=0, **QUICK).fit(sequences, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(sequences[:2])[:, 1], [0.1, 0.9], atol=0.06)
    coins = np.arange(120) % 2
    with_events = SequenceClassifier(EVENTS, passes=3).fit(X, coins, sample_weight=np.where(coins, 1, 9))
    assert with_events.predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.06)


def test_nested_sequences_of_ids_and_of_vectors():
    nested = [[RANDOM.integers(5, size=n).tolist() for n in RANDOM.integers(1, 4, 2)] for _ in range(150)]
    y = [sample[-1][-1] == 3 for sample in nested]
    assert SequenceClassifier(**QUICK).fit(nested, y).score(nested, y) > 0.95
    vectors = [RANDOM.normal(size=(n, 2)) for n in RANDOM.integers(2, 7, 150)]
    totals = [100 + each[:, 1].sum() for each in vectors]
    assert SequenceRegressor(**QUICK).fit(vectors, totals).score(vectors, totals) > 0.95


def test_the_knobs_reach_the_config():
    knobs = {"size": np.int64(7), "dropout": np.float32(0.125), "passes": np.int64(2), "seed": np.int64(3)}
    model = SequenceClassifier(pl.from_pandas(EVENTS), cell=np.str_("lru"), held_out=np.float32(0.5), **knobs)
    model.fit(pl.from_pandas(X), Y)
    assert model.transform(X).shape == (120, 7) and len(model.history_) == 4
    assert 'type = "lru"' in model.config_ and "0.125" in model.config_ and "0.25" not in model.config_
    frame = model.set_output(transform="pandas").transform(X[5:])
    assert frame.index.equals(X.index[5:]) and frame.columns[-1] == "sequenceclassifier6"


def test_a_config_of_ones_own(folder):
    Path("own.toml").write_text(
        """
        data = { format = "csv", train = "absent.csv", test = "absent.csv", group_by = "user", order_by = "day" }
        inputs.page = {}
        layers.last = { type = "last_seq", input = { type = "embedding", input = "page", size = 3 } }
        targets.needs_help = { input = "last", per = "sample" }
        training = { learning_method = "adam" }
        """
    )
    model = SequenceClassifier(EVENTS, config="own.toml", passes=20, learning_rate=0.1).fit(X, Y)
    assert model.score(X, Y) == 1 and model.transform(X).shape == (120, 3)
    with pytest.raises(rgm.ConfigError, match="size is for a drafted model"):
        model.set_params(size=3).fit(X, Y)


def test_wrong_columns_are_refused_by_name():
    model = SequenceClassifier(EVENTS, passes=1).fit(X, Y)
    with pytest.raises(rgm.DataError, match="'age'"):
        model.predict(X[["user"]])
    with pytest.raises(rgm.RgmError, match="no column 'agee'"):
        SequenceClassifier(EVENTS, drop="agee").fit(X, Y)


@pytest.mark.parametrize("name", ["sklearn", "torch"])
def test_a_missing_extra_names_its_install_command(name, monkeypatch):
    monkeypatch.setattr("rgm.extras.find_spec", lambda module: None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'rgm\[{name}\]'"):
        runpy.run_path(importlib.util.find_spec(f"rgm.{name}").origin)
