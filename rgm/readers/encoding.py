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
from rgm.readers.corpus import Corpus, CorpusReader, wanted_columns
from rgm.readers.dataset import Dataset, WordDropout
from rgm.readers.field import Field
from rgm.readers.field_encoder import END, START, UNKNOWN, FieldEncoder, Fit, check_fit
from rgm.readers.fitting import fit_fields, training_counts
from rgm.readers.format import Format
from rgm.readers.labels import usable_samples, warn_of_respelling
from rgm.readers.parsers import read_rows
from rgm.readers.records import encode_records
from rgm.readers.store import ColumnStore
from rgm.readers.text import PathLike, label_of

Paths = PathLike | Iterable[PathLike]

VERSION = 1


class Encoding:
    """A format and fields, with the vocabularies and scaling that were fitted for them. It never changes.

    Make one with `fit` or `from_json`. Its `fields` are by name, and `input_types` are those of the model's inputs.

    Args:
        format: How the files are laid out.
        fields: What to make of their columns.
        fits: What was fitted, by field.
        day_first: Whether dates have the day first, where the training data showed it.

    Example:
        fields = [Field("text", split="words"), Field("label", target=True)]
        encoding, train, dev = Encoding.fit(Format("csv"), fields, "train.csv", held_out=0.1)
        batch = encoding.encode([{"text": "Is it late?"}])
    """

    def __init__(
        self, format: Format, fields: Sequence[Field], fits: Mapping[str, Fit], day_first: bool | None = None
    ) -> None:
        self.format = format
        self._day_first = day_first
        self.fields = {field.name: field for field in fields}
        self._encoders = {
            field.name: FieldEncoder(field, fits[field.name], format.levels_above(field.per)) for field in fields
        }
        self.input_types = _input_types(self._encoders.values())

    @classmethod
    def fit(
        cls, format: Format, fields: Sequence[Field], paths: Paths, *, held_out: float = 0.0, seed: int = 1
    ) -> tuple[Encoding, Dataset, Dataset | None]:
        """Read the training data, and fit vocabularies, labels, class weights and scaling on it.

        Args:
            format: How the files are laid out.
            fields: What to make of their columns.
            paths: A file or several. Any may be gzipped, and `-` is standard input.
            held_out: The fraction of the samples to keep apart for validation, from 0 to below 1.
            seed: Decides which samples are held out.

        Returns:
            The encoding, the training samples, which shuffle, and the held-out samples or None. Of held-out
            samples, only the label names are fitted.
        """
        _check_fields(format, fields)
        corpus = _read(format, fields, {}, paths).finish()
        if format.id and corpus.ids is None:
            raise DataError(f"{corpus.files[0]} has no column '{format.id}', which the format names as its id")
        training = _not_held_out(corpus, held_out, seed)
        encoding = cls(format, fields, fit_fields(fields, corpus, training), corpus.day_first)
        return encoding, *encoding._divided(corpus, training)

    def open_training(self, paths: Paths, *, held_out: float = 0.0, seed: int = 1) -> tuple[Dataset, Dataset | None]:
        """Read training data without fitting again, to resume or to train on more data.

        Args:
            paths: A file or several. Any may be gzipped, and `-` is standard input.
            held_out: The fraction of the samples to keep apart for validation, from 0 to below 1.
            seed: Decides which samples are held out.

        Returns:
            The training samples, and the held-out samples or None, as `fit` gives them.
        """
        corpus = self._corpus(paths, targets=True)
        return self._divided(corpus, _not_held_out(corpus, held_out, seed))

    def open(self, paths: Paths, *, targets: bool = True, shuffle: bool = False) -> Dataset:
        """Read files to test or predict with. There is no word dropout.

        Args:
            paths: A file or several. Any may be gzipped, and `-` is standard input.
            targets: Whether to read the target fields, which prediction does not need.
            shuffle: Whether each pass has a random order of its own.
        """
        return replace(self._dataset(self._corpus(paths, targets)), shuffle=shuffle)

    def encode(self, records: Sequence[Any], *, targets: bool | None = None) -> dict[str, Ragged]:
        """Encode Python values as one batch.

        Args:
            records: The samples, each as a line of JSON would hold it, or a string if the inputs are one column of
                text. Where the format groups rows, a sample is a list of rows, or holds a list for each column; the
                file's own flat rows, with their ids, do as well.
            targets: Whether to read the target fields. By default, those that the first record has are read.

        Returns:
            The model's inputs, by name.
        """
        return encode_records(records, self.format, self._chosen(targets is not False), bool(targets))

    def decode(self, field: str, value: Ragged) -> list[Any]:
        """Turn the model's inputs or outputs back into a field's own words, labels or numbers.

        Args:
            field: The field's name.
            value: Ids, sets, rows of probabilities, or scaled numbers. Probabilities give the likeliest label, or for
                the kind 'categories' all those above 0.5.

        Returns:
            Nested lists, one item for each sample. Numbers are on the file's own scale.
        """
        return self._encoder(field).decode(value)

    def names(self, field: str) -> Sequence[str] | None:
        """The vocabulary or the labels of a field, by id. None for numbers, or if there is no such field.

        Args:
            field: The field's name.
        """
        return (self._encoders[field].fit.names or None) if field in self._encoders else None

    def start_id(self, field: str) -> int:
        """The id of the start mark, `<s>`, in a field that has marks.

        Args:
            field: The field's name.
        """
        return self._mark(field, START)

    def end_id(self, field: str) -> int:
        """The id of the end mark, `</s>`, in a field that has marks.

        Args:
            field: The field's name.
        """
        return self._mark(field, END)

    def field(self, name: str) -> Field:
        """The `Field` of a name. A `ConfigError` suggests the nearest if there is none.

        Args:
            name: The field's name.
        """
        return self._encoder(name).field

    def restated(self, format: Format, fields: Sequence[Field]) -> Encoding:
        """An encoding with this one's fit, for a config whose files may be laid out in another way.

        Args:
            format: The config's format, which must nest each field as deeply as in training.
            fields: The config's fields. They may differ from the fitted ones in `column`, `missing` and `rare_dropout`.
        """
        _check_fields(format, fields)
        for field in fields:
            for key, fitted in vars(self.field(field.name)).items():
                if key not in ("column", "missing", "rare_dropout") and getattr(field, key) != fitted:
                    raise field.refusal(f"the saved model was trained with {key} = {fitted!r}")
        fits = {name: encoder.fit for name, encoder in self._encoders.items()}
        for field in fields:
            check_fit(field, fits)
        restated = Encoding(format, fields, fits, self._day_first)
        for field in fields:
            if (depth := self._encoders[field.name].depth) != restated._encoders[field.name].depth:
                raise field.refusal(f"the saved model needs it nested {depth} deep, so group the rows as in training")
        return restated

    def to_json(self) -> dict[str, Any]:
        """The encoding as plain dicts and lists, as a checkpoint stores it."""
        return {
            "version": VERSION,
            "format": self.format.to_json(),
            "day_first": self._day_first,
            "fields": [field.to_json() for field in self.fields.values()],
            "fits": {name: encoder.fit.to_json() for name, encoder in self._encoders.items()},
        }

    @classmethod
    def from_json(cls, stored: Any) -> Encoding:
        """Restore an encoding. Raises `ConfigError` if it is damaged, or from a later version.

        Args:
            stored: What `to_json` gave.
        """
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
                check_fit(field, fits)
            if not isinstance(day_first := stored.get("day_first"), bool | None):
                raise ConfigError("day_first must be true, false or null")
            return cls(format, fields, fits, day_first)
        except ConfigError as error:
            raise ConfigError(f"the stored encoding cannot be used: {error}") from None

    def _encoder(self, name: str) -> FieldEncoder:
        if name not in self._encoders:
            raise ConfigError(f"the data has no field '{name}'. {suggest(str(name), self._encoders)}")
        return self._encoders[name]

    def _mark(self, field: str, mark: str) -> int:
        if mark not in (ids := self._encoder(field).ids):
            raise ConfigError(f"field '{field}' has no start and end marks; set marks")
        return ids[mark]

    def _chosen(self, targets: bool) -> list[FieldEncoder]:
        """The encoders of the fields to read. A model that has only targets, as a generator does, reads them all."""
        encoders = list(self._encoders.values())
        return [encoder for encoder in encoders if targets or not encoder.field.target] or encoders

    def _dataset(self, corpus: Corpus) -> Dataset:
        encoders, store = {name: self._encoders[name] for name in corpus.columns}, ColumnStore()
        ids = {name: encoder.look_up(corpus.words[name]) for name, encoder in encoders.items() if encoder.fit.names}
        samples = usable_samples(corpus, encoders, ids)
        for encoder in encoders.values():
            warn_of_respelling(corpus, encoder)
        for start, stop in corpus.blocks():
            for name, encoder in encoders.items():
                store.append(encoder.encode(corpus.columns[name].slice(start, stop), ids.get(name)))
        return Dataset(_input_types(encoders.values()), store.finish(), corpus, samples)

    def _corpus(self, paths: Paths, targets: bool) -> Corpus:
        encoders = self._chosen(targets)
        nesting = {encoder.field.name: encoder.fit.nesting for encoder in encoders}
        return _read(self.format, [encoder.field for encoder in encoders], nesting, paths).finish(self._day_first)

    def _divided(self, corpus: Corpus, training: Array) -> tuple[Dataset, Dataset | None]:
        """The training samples, with shuffling and word dropout, and the held-out samples if there are any."""
        whole, dropout = self._dataset(corpus), {}
        for name, encoder in self._encoders.items():
            if (rate := encoder.field.rare_dropout) and not encoder.field.target and encoder.field.kind == "category":
                counts = training_counts(whole.columns[name], len(encoder.fit.names), corpus, training)
                chances = (rate / (float(rate) + counts)).astype(np.float32)
                chances[[encoder.ids[mark] for mark in (START, END) if mark in encoder.ids]] = 0
                dropout[name] = WordDropout(chances, encoder.ids[UNKNOWN])
        kept = training[whole.samples]
        train = replace(whole, samples=whole.samples[kept], shuffle=True, dropout=dropout)
        return train, None if kept.all() else replace(whole, samples=whole.samples[~kept])


def _not_held_out(corpus: Corpus, held_out: float, seed: int) -> Array:
    """A mask of the training samples, [n_samples]. A fraction above 0 leaves at least one on each side."""
    if isinstance(held_out, bool) or not isinstance(held_out, int | float) or not 0 <= held_out < 1:
        raise ConfigError(f"held_out must be a fraction from 0 to below 1, not {held_out!r}")
    training = np.ones(len(corpus), bool)
    if held_out:
        if len(corpus) < 2:
            raise DataError(f"{corpus.files[0]} has only one sample, so none can be held out. Set held_out = 0.")
        count = min(max(round(held_out * len(corpus)), 1), len(corpus) - 1)
        training[np.random.default_rng(seed % 2**64).permutation(len(corpus))[:count]] = False
    return training


def _input_types(encoders: Iterable[FieldEncoder]) -> dict[str, InputType]:
    return {name: input_type for encoder in encoders for name, input_type in encoder.input_types.items()}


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
