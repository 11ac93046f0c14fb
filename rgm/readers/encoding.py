"""How files become the model's inputs: a format, fields, and what was fitted on the training data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, suggest
from rgm.ragged import InputType, Ragged
from rgm.ragged.value import Array
from rgm.readers.codes import END, START, UNKNOWN, Code, Fit, check_fit
from rgm.readers.corpus import Corpus, CorpusReader, wanted_columns
from rgm.readers.dataset import Dataset, Dropout
from rgm.readers.field import Field
from rgm.readers.fitting import fit_fields, training_counts
from rgm.readers.format import Format
from rgm.readers.labels import usable_samples, warn_of_respelling
from rgm.readers.parsers import read_rows
from rgm.readers.records import encode_records
from rgm.readers.store import Store
from rgm.readers.text import PathLike, label_of

Paths = PathLike | Iterable[PathLike]

VERSION = 1


class Encoding:
    """Made by `fit` or `from_json`, and never changed."""

    def __init__(
        self, format: Format, fields: Sequence[Field], fits: Mapping[str, Fit], day_first: bool | None = None
    ) -> None:
        self.format = format
        self._day_first = day_first  # as the training data showed it
        self.fields = {field.name: field for field in fields}
        self._codes = {field.name: Code(field, fits[field.name], format.levels_above(field.per)) for field in fields}
        self.input_types = _input_types(self._codes.values())

    @classmethod
    def fit(
        cls, format: Format, fields: Sequence[Field], paths: Paths, *, held_out: float = 0.0, seed: int = 1
    ) -> tuple[Encoding, Dataset, Dataset | None]:
        """Read the training data. Gives the encoding, the training samples, and those that are held out, if any."""
        _check_fields(format, fields)
        corpus = _read(format, fields, {}, paths).finish()
        if format.id and corpus.ids is None:
            raise DataError(f"{corpus.files[0]} has no column '{format.id}', which the format names as its id")
        training = _not_held_out(corpus, held_out, seed)
        encoding = cls(format, fields, fit_fields(fields, corpus, training), corpus.day_first)
        return encoding, *encoding._divided(corpus, training)

    def open_training(self, paths: Paths, *, held_out: float = 0.0, seed: int = 1) -> tuple[Dataset, Dataset | None]:
        """The samples that `fit` would give, without fitting again: for resuming, or for training on more data."""
        corpus = self._corpus(paths, targets=True)
        return self._divided(corpus, _not_held_out(corpus, held_out, seed))

    def open(self, paths: Paths, *, targets: bool = True, shuffle: bool = False) -> Dataset:
        """Read files, or `-` for standard input. Prediction needs no `targets`, and leaves them unread."""
        return replace(self._dataset(self._corpus(paths, targets)), shuffle=shuffle)

    def encode(self, records: Sequence[Any], *, targets: bool | None = None) -> dict[str, Ragged]:
        """A batch from Python values. Targets are read where the first record has them, unless `targets` says.

        A record is a sample, as a line of JSON would hold it. Where the format groups rows, it is a list of rows, or
        holds a list for each column; the file's own flat rows, with their ids, do as well.
        """
        return encode_records(records, self.format, self._chosen(targets is not False), bool(targets))

    def decode(self, field: str, value: Ragged) -> list[Any]:
        """Nested lists of names from ids or probabilities, or of numbers on the file's own scale."""
        return self._code(field).decode(value)

    def names(self, field: str) -> Sequence[str] | None:
        """The words or labels of a field, by id."""
        return (self._codes[field].fit.names or None) if field in self._codes else None

    def start_id(self, field: str) -> int:
        return self._mark(field, START)

    def end_id(self, field: str) -> int:
        return self._mark(field, END)

    def field(self, name: str) -> Field:
        return self._code(name).field

    def restated(self, format: Format, fields: Sequence[Field]) -> Encoding:
        """The same fit under a config, which may lay its files out in another way but must mean the same fields."""
        _check_fields(format, fields)
        for field in fields:
            for key, fitted in vars(self.field(field.name)).items():
                if key not in ("column", "missing", "rare_dropout") and getattr(field, key) != fitted:
                    raise field.refusal(f"the saved model was trained with {key} = {fitted!r}")
        fits = {name: code.fit for name, code in self._codes.items()}
        for field in fields:
            check_fit(field, fits[field.name], fits)
        restated = Encoding(format, fields, fits, self._day_first)
        for field in fields:
            if (depth := self._codes[field.name].depth) != restated._codes[field.name].depth:
                raise field.refusal(f"the saved model needs it nested {depth} deep, so group the rows as in training")
        return restated

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "format": self.format.to_json(),
            "day_first": self._day_first,
            "fields": [field.to_json() for field in self.fields.values()],
            "fits": {name: code.fit.to_json() for name, code in self._codes.items()},
        }

    @classmethod
    def from_json(cls, stored: Any) -> Encoding:
        try:
            match stored:
                case {"version": int(version)} if version > VERSION:
                    raise ConfigError(f"it has version {version}, and this rgm reads {VERSION}. Upgrade rgm.")
                case {"version": 1, "format": table, "fields": [*tables], "fits": {**fitted}}:
                    format, fields = Format.from_json(table), [Field.from_json(table) for table in tables]
                case _:
                    raise ConfigError("it needs a version, a format, fields and fits")
            _check_fields(format, fields)
            fits = {field.name: Fit.from_json(fitted.get(field.name)) for field in fields}
            for field in fields:
                check_fit(field, fits[field.name], fits)
            if not isinstance(day_first := stored.get("day_first"), bool | None):
                raise ConfigError("day_first must be true, false or null")
            return cls(format, fields, fits, day_first)
        except ConfigError as error:
            raise ConfigError(f"the stored encoding cannot be used: {error}") from None

    def _code(self, name: str) -> Code:
        if name not in self._codes:
            raise ConfigError(f"the data has no field '{name}'. {suggest(str(name), self._codes)}")
        return self._codes[name]

    def _mark(self, field: str, mark: str) -> int:
        if mark not in (ids := self._code(field).ids):
            raise ConfigError(f"field '{field}' has no start and end marks; set marks")
        return ids[mark]

    def _chosen(self, targets: bool) -> list[Code]:
        """A model may have nothing but targets, as a generator does."""
        codes = list(self._codes.values())
        return [code for code in codes if targets or not code.field.target] or codes

    def _dataset(self, corpus: Corpus) -> Dataset:
        codes, store = [self._codes[name] for name in corpus.columns], Store()
        ids = {code.field.name: code.look_up(corpus.words[code.field.name]) for code in codes if code.fit.names}
        samples = usable_samples(corpus, codes, ids)
        for code in codes:
            warn_of_respelling(corpus, code)
        for start, stop in corpus.blocks():
            for code in codes:
                value = corpus.columns[code.field.name].slice(start, stop)
                store.append(code.encode(value, ids.get(code.field.name)))
        return Dataset(_input_types(codes), store.finish(), corpus, samples)

    def _corpus(self, paths: Paths, targets: bool) -> Corpus:
        codes = self._chosen(targets)
        nesting = {code.field.name: code.fit.nesting for code in codes}
        return _read(self.format, [code.field for code in codes], nesting, paths).finish(self._day_first)

    def _divided(self, corpus: Corpus, training: Array) -> tuple[Dataset, Dataset | None]:
        whole, dropout = self._dataset(corpus), {}
        for name, code in self._codes.items():
            if (rate := code.field.rare_dropout) and not code.field.target and code.field.kind == "category":
                counts = training_counts(whole.columns[name], len(code.fit.names), corpus, training)
                chances = (rate / (rate + counts)).astype(np.float32)
                chances[[code.ids[mark] for mark in (START, END) if mark in code.ids]] = 0
                dropout[name] = Dropout(chances, code.ids[UNKNOWN])
        kept = training[whole.samples]
        train = replace(whole, samples=whole.samples[kept], shuffle=True, dropout=dropout)
        return train, None if kept.all() else replace(whole, samples=whole.samples[~kept])


def _not_held_out(corpus: Corpus, held_out: float, seed: int) -> Array:
    if isinstance(held_out, bool) or not isinstance(held_out, int | float) or not 0 <= held_out < 1:
        raise ConfigError(f"held_out must be a fraction from 0 to below 1, not {held_out!r}")
    training = np.ones(len(corpus), bool)
    if held_out:
        if len(corpus) < 2:
            raise DataError(f"{corpus.files[0]} has only one sample, so none can be held out. Set held_out = 0.")
        count = min(max(round(held_out * len(corpus)), 1), len(corpus) - 1)
        training[np.random.default_rng(seed % 2**64).permutation(len(corpus))[:count]] = False
    return training


def _input_types(codes: Iterable[Code]) -> dict[str, InputType]:
    return {name: input_type for code in codes for name, input_type in code.input_types.items()}


def _read(format: Format, fields: Sequence[Field], nesting: Mapping[str, int], paths: Paths) -> CorpusReader:
    reader = CorpusReader(format, fields, nesting)
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        reader.add(label_of(path), read_rows(path, format, wanted_columns(format, fields)))
    return reader


def _check_fields(format: Format, fields: Sequence[Field]) -> None:
    if not fields:
        raise ConfigError("the data needs at least one field")
    names = [field.name for field in fields]
    names += [name for field in fields if field.is_weighted for name in (field.weight_name, field.known_name)]
    owners = [field.name for field in fields if field.kind != "numbers" and field.vocabulary is None]
    levels = ["sample", *format.groups] if format.groups else []
    for field in fields:
        if names.count(field.name) > 1:
            raise field.refusal("another field, or the weights of one, has this name")
        if field.vocabulary not in (None, *owners):
            hint = suggest(str(field.vocabulary), owners)
            raise field.refusal(f"there is no field '{field.vocabulary}' with a vocabulary of its own. {hint}")
        if field.per not in (None, *levels):
            hint = suggest(str(field.per), levels) if levels else "Each row is a sample, unless group_by is set."
            raise field.refusal(f"per = '{field.per}' is not a group of rows. {hint}")
