"""rgm as scikit-learn estimators, for samples that have events or are nested sequences."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from rgm.extras import require_extra

require_extra("rgm.sklearn", "sklearn", "sklearn", "pandas")

# ruff: noqa: E402
import numba
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from rgm.errors import ConfigError, DataError, suggest
from rgm.explanation import Explanation
from rgm.inference.inputs import TableData, open_source
from rgm.inference.tables import unused_name
from rgm.layers.base.directions import CellName
from rgm.layers.config.drafting import draft_in_memory
from rgm.layers.config.drafting.choices import Choices, StatedKind
from rgm.layers.config.loading import load_config
from rgm.layers.config.toml_file import written_overrides
from rgm.model import Model
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.readers.corpus_reader import Related
from rgm.readers.numbers import is_blank
from rgm.readers.source import Batching
from rgm.readers.spelling import canonical
from rgm.readers.table_inputs import Tables
from rgm.readers.tables.frames import library_of
from rgm.runtime.resources import usable_cores
from rgm.spec.options import as_names

__all__ = ["SequenceClassifier", "SequenceRegressor"]

SEQUENCE, LABEL, WEIGHT = "sequence", "label", "sample_weight"  # names for the columns that are added to X
_DRAFTING = ("size", "cell", "dropout", "group_by", "order_by", "cutoff", "kind", "drop")
_BATCH = Batching(1024, 2**14)


class _SequenceModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """What the two estimators share. `X` is either of:

    - a pandas, Polars or Arrow table with a row for each sample. It has the samples' attributes, and the id by which
      `events` are matched to them;
    - a list or an array with a sequence for each sample, nested to any depth. Its items are words or whole numbers,
      which are categories; or floats, or vectors of them. A sample may also be one text.

    Each `fit` drafts a model as `rgm init` does, and fits vocabularies and scaling on the samples that it is given.

    Args:
        events: The event table, as a data frame or a file. It may hold the events of other samples too.
        size: The width of the layers. By default it suits the data, as all that follow do.
        cell: A recurrent layer in place of the GRU, such as 'lstm' or 'mamba2'.
        dropout: The rate of every dropout.
        learning_rate: The learning rate.
        passes: The most passes (epochs).
        held_out: The share of the samples that chooses the best pass. With 0, the last pass is kept.
        seed: The seed of the weights, the order of the samples and dropout.
        threads: The number of threads. By default the cores that this process may use, or its share of them in a
            parallel search.
        config: A TOML config to use in place of a drafted one. Its first target is `y`, and its files are not read.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
        cutoff: A column of `X`. A sample sees only its events before that time.
        group_by, order_by, kind, drop: As for `rgm.init`, in place of its guesses.

    Attributes:
        model_: The fitted `rgm.Model`.
        config_: The text of its config.
        history_: Its `rgm.History`.
    """

    _label_kind: StatedKind

    def __init__(
        self,
        events: Tables = None,
        *,
        size: int | None = None,
        cell: CellName | None = None,
        dropout: float | None = None,
        learning_rate: float | None = None,
        passes: int | None = None,
        held_out: float | None = None,
        seed: int = 1,
        threads: int | None = None,
        config: str | os.PathLike[str] | None = None,
        join: Tables = None,
        cutoff: str | None = None,
        group_by: str | Sequence[str] = (),
        order_by: str | Sequence[str] = (),
        kind: Mapping[str, StatedKind] | None = None,
        drop: str | Sequence[str] = (),
    ) -> None:
        self.events, self.join, self.cutoff, self.config = events, join, cutoff, config
        self.size, self.cell, self.dropout, self.learning_rate = size, cell, dropout, learning_rate
        self.passes, self.held_out, self.seed, self.threads = passes, held_out, seed, threads
        self.group_by, self.order_by, self.kind, self.drop = group_by, order_by, kind, drop

    def transform(self, X: Any) -> Array:
        """Each sample's embedding, [n_samples, size]: the layer from which the model makes its prediction.

        Args:
            X: The samples.
        """
        check_is_fitted(self)
        if not self._embedding:
            raise ConfigError("the config's first target has no `input`, so it is not known which layer to give")
        return self._values(X, self._embedding)

    def explain(self, X: Any, id: Any = None, label: Any = None) -> Explanation:
        """`rgm.Model.explain` for one of some samples.

        Args:
            X: The samples.
            id: The id of the one to explain, if there are several. Without ids, it is its place in `X`, from 0.
            label: The class to explain. By default the positive one of two, or else the likeliest.
        """
        check_is_fitted(self)
        return self._explain(self._data(X), id, label)

    @property
    def _n_features_out(self) -> int:
        return sum(self.model_.job.graph.layers[name].width for name in self._embedding)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fit(self, X: Any, y: Any, labels: Array, sample_weight: ArrayLike | None) -> Self:
        """Train on `labels`, which are `y` as the model takes it."""
        table = _as_table(X)
        check_consistent_length(table, labels, sample_weight)
        if len(table) < 2:
            raise ValueError(f"fitting needs two samples or more, but X has {len(table)} sample(s)")
        related = Related(self.events, self.join)
        if self.config:
            text, target, column = self._read_config()
            table = table.assign(**{column: labels})
        else:
            column = unused_name(LABEL, table)
            table = table.assign(**{column: labels})
            text = draft_in_memory(table, related, self._choices(X, table, column))
            target = next(iter(tomllib.loads(text)["targets"]))
        weight = None
        if sample_weight is not None:
            weight = unused_name(WEIGHT, table)
            table = table.assign(**{weight: _checked_weights(sample_weight)})
        path, overrides = self.config or "the drafted config.toml", written_overrides(self._overrides(target, weight))
        job = load_config(path, overrides=overrides, train_data=table, related=related, text=text)
        cores = min(usable_cores(), numba.config.NUMBA_NUM_THREADS)  # joblib lowers the second in its workers
        model = Model(job, seed=_as_plain(self.seed), threads=_as_plain(self.threads) or cores)
        without_dev: dict[str, Any] = {} if job.dev else {"early_stopping": None, "monitor": "cost"}
        self.history_ = model.fit(progress=False, **without_dev)
        self.model_, self.config_, self._target = model, text, target
        self._y_name = str(getattr(y, "name", None) or target)  # only shown, as the events may have such a column
        self._embedding = as_names(tomllib.loads(text)["targets"][target].get("input", ()))
        return self

    def _overrides(self, target: str, weight: str | None) -> dict[str, Any]:
        """The keys of the config that the estimator's parameters replace. `weight` is the column of any weights."""
        stated = {
            "training.learning_rate": self.learning_rate,
            "training.num_passes": self.passes,
            "data.held_out": self.held_out,
        }
        overrides: dict[str, Any] = {key: value for key, value in stated.items() if value is not None}
        if self.config:
            overrides |= {"data.dev": [], "data.test": []}
        if weight:
            field = {"kind": "numbers", "scale": "none"} | ({"per": "sample"} if self.events is not None else {})
            overrides |= {f"targets.{weight}": field, f'targets."{target}".weight': weight}
        return overrides

    def _read_config(self) -> tuple[str, str, str]:
        """The text of the user's config, the name of its first target, and that target's column."""
        if stated := [name for name in _DRAFTING if getattr(self, name) not in (None, ())]:
            raise ConfigError(f"{stated[0]} is for a drafted model, so set it in the config instead")
        if (path := Path(self.config or "")).suffix.lower() != ".toml":
            raise ConfigError(f"the config of an estimator must be a .toml file, not '{path}'")
        text = path.read_text("utf-8-sig")
        if not (targets := tomllib.loads(text).get("targets")):
            raise ConfigError(f"{path} has no [targets.NAME] to say what y is")
        name, keys = next(iter(targets.items()))
        return text, name, as_names(keys.get("column", name))[0]

    def _choices(self, X: Any, table: pd.DataFrame, label: str) -> Choices:
        kinds: dict[str, StatedKind] = {} if library_of(X) else {SEQUENCE: _kind_of_items(table[SEQUENCE])}
        return Choices(
            [label],
            group_by=as_names(self.group_by),
            order_by=as_names(self.order_by),
            cutoff=self.cutoff,
            feed=list(kinds),
            drop=as_names(self.drop),
            kinds={**kinds, **(self.kind or {}), label: self._label_kind},
            cell=self.cell,
            held_out=_as_plain(self.held_out),
            has_sample_rows=True,
            size=_as_plain(self.size),
            dropout=_as_plain(self.dropout),
        )

    def _explain(self, data: TableData, id: Any, label: Any) -> Explanation:
        return replace(self.model_.explain(data, id, label=label), target=self._y_name)

    def _data(self, X: Any) -> TableData:
        return TableData(_as_table(X), Related(self.events, self.join))

    def _values(self, X: Any, layers: Sequence[str]) -> Array:
        """The values of some layers side by side, with a row for each sample."""
        job, table, rows = self.model_.job, _as_table(X), []
        for batch in open_source(job, self._data(table), job.graph.inputs_needed_by(layers)).batches(_BATCH):
            with batch.located():
                values = self.model_.machine.forward(batch.fields, layers).values
            rows.append(np.hstack([values[name].array for name in layers]))
        if (count := sum(map(len, rows))) != len(table):
            raise DataError(f"X has {len(table)} rows, but the model gives {count}. X needs a row for each sample.")
        return np.vstack(rows)

    def _outputs(self, X: Any) -> Array:
        """The values of the layer that predicts `y`."""
        check_is_fitted(self)
        job = self.model_.job
        return self._values(X, [next(name for name in job.graph.outputs if job.heads[name].field == self._target)])


class SequenceClassifier(ClassifierMixin, _SequenceModel):
    __doc__ = (_SequenceModel.__doc__ or "").replace("What the two estimators share.", "A classifier of sequences.")
    __doc__ += "    classes_: The classes, sorted, in the type that `y` has.\n"

    _label_kind = "category"

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Draft a model, and train it.

        Args:
            X: The samples.
            y: The class of each.
            sample_weight: How much each counts in the cost. By default 1.
        """
        labels = column_or_1d(np.asarray(y), warn=True)  # scikit-learn would make floats of pandas' nullable types
        if len(missing := np.flatnonzero(pd.isna(labels))):
            raise ValueError(f"y contains NaN or None: sample {missing[0]} has no class")
        check_classification_targets(labels)
        classes, numbers = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"a classifier needs two classes or more, but y has {len(classes)} class")
        self.classes_, self._names = classes, _names_for(classes)
        return self._fit(X, y, np.array(self._names, object)[numbers], sample_weight)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, [n_samples, n_classes].

        Args:
            X: The samples.
        """
        chances, encoding = self._outputs(X).astype(float), self.model_.job.encoding
        assert encoding is not None
        ids = {name: id for id, name in enumerate(encoding.names(self._target) or ())}
        chances = chances[:, [ids[name] for name in self._names]]
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        """The likeliest class of each sample.

        Args:
            X: The samples.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _explain(self, data: TableData, id: Any, label: Any) -> Explanation:
        classes = self.classes_.tolist()
        if label is not None and label not in classes:
            raise ConfigError(f"there is no class {label!r}. {suggest(repr(label), map(repr, classes))}")
        found = super()._explain(data, id, None if label is None else self._names[classes.index(label)])
        return replace(found, label=classes[self._names.index(found.label)])


class SequenceRegressor(RegressorMixin, _SequenceModel):
    __doc__ = (_SequenceModel.__doc__ or "").replace("What the two estimators share.", "A regressor for sequences.")

    _label_kind = "numbers"

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Draft a model, and train it.

        Args:
            X: The samples.
            y: The number of each.
            sample_weight: How much each counts in the cost. By default 1.
        """
        return self._fit(X, y, check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float), sample_weight)

    def predict(self, X: Any) -> Array:
        """The number of each sample.

        Args:
            X: The samples.
        """
        outputs, encoding = self._outputs(X), self.model_.job.encoding
        assert encoding is not None
        return np.array(encoding.decode(self._target, Ragged(outputs)), float)


def _as_table(X: Any) -> pd.DataFrame:
    """A pandas frame with a row for each sample. Sequences become its one column."""
    if library := library_of(X):
        frame = pd.DataFrame(X if library == "pandas" else X.to_pandas())
        return frame.rename(columns=str)
    if hasattr(X, "toarray") or isinstance(X, str | Mapping) or not (hasattr(X, "__len__") or hasattr(X, "__array__")):
        raise TypeError(
            f"X is a table or a list of sequences, not a {type(X).__name__}. Sparse input is not supported."
        )
    samples = list(map(_as_plain, X if hasattr(X, "__iter__") else np.asarray(X)))
    if not all(isinstance(each, list | str) for each in samples):
        raise ValueError("each sample of X must be a sequence or a text. Reshape your data, as with X[:, None].")
    return pd.DataFrame({SEQUENCE: pd.Series(samples, dtype=object)})


def _as_plain(item: Any) -> Any:
    """Python's lists and numbers in place of NumPy's, which samples may hold and a search gives as parameters."""
    if isinstance(item, list | tuple):
        return list(map(_as_plain, item))
    return item.tolist() if hasattr(item, "tolist") else item


def _kind_of_items(sequences: pd.Series) -> StatedKind:
    """What the innermost items of some sequences are. Whole numbers are categories."""
    items = list(sequences)
    if all(isinstance(each, str) for each in items):
        return "text"
    while any(isinstance(each, list) for each in items):
        items = [item for each in items if isinstance(each, list) for item in each]
    return "numbers" if any(isinstance(each, float) for each in items) else "category"


def _names_for(classes: Array) -> list[str]:
    """Names that a reader keeps apart and unchanged: the classes' own where they are plain, and else their numbers."""
    own = list(map(str, classes.tolist()))
    are_plain = all(
        name == canonical(name) and not is_blank(name) and name == name.strip() and name.isascii() for name in own
    )
    return own if are_plain or classes.dtype == bool else [f"class {number}" for number in range(len(own))]


def _checked_weights(sample_weight: ArrayLike) -> Array:
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.ndim != 1 or (weights < 0).any() or not weights.any():
        raise ValueError("sample_weight needs a weight for each sample. None may be negative, and not all may be zero.")
    return np.asarray(weights / weights.mean())  # so that the learning rate and the regularisation keep their meaning
