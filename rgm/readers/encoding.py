"""How files become the model's inputs: a format, fields, and what was fitted on the training data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields as fields_of
from dataclasses import replace
from typing import Any

import numpy as np

from rgm import schema
from rgm.errors import ConfigError, DataError, suggest
from rgm.ragged import InputType, Ragged
from rgm.readers.checks import require_same_times, usable_samples, warn_of_input
from rgm.readers.corpus import Corpus
from rgm.readers.corpus_reader import CorpusReader, Related
from rgm.readers.dataset import Dataset, WordDropout
from rgm.readers.field import Field
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.fitted_state import END, START, UNKNOWN, Fit, check_fit
from rgm.readers.fitting import fit_fields
from rgm.readers.format import Format, Layout
from rgm.readers.growth import grown_fits, report_unknown
from rgm.readers.labels import LabelReader
from rgm.readers.overlap import sketch_ids, warn_of_overlap
from rgm.readers.record_encoder import Encoded, encode_records
from rgm.readers.scaling import scaled_zero_gap
from rgm.readers.splits import HeldOut, Holdout, Split
from rgm.readers.store import ColumnStore
from rgm.readers.table_inputs import Tables
from rgm.readers.vocabulary import training_counts

VERSION = 1


class Encoding:
    """A format and fields, with the vocabularies and scaling that were fitted for them. It never changes.

    Make one with `fit` or `from_json`. Its `fields` are by name, and `input_types` are those of the model's inputs.

    Args:
        format: How the files are laid out.
        fields: What to make of their columns.
        fits: What was fitted, by field.
        day_first: Whether dates have the day first, where the training data showed it.
        **layout: The rest of the training data's `Layout`.

    Example:
        fields = [Field("text", split="words"), Field("label", target=True)]
        encoding, train, dev = Encoding.fit(Format("csv"), fields, "train.csv", held_out=0.1)
        batch = encoding.encode([{"text": "Is it late?"}])
    """

    def __init__(
        self,
        format: Format,
        fields: Sequence[Field],
        fits: Mapping[str, Fit],
        day_first: bool | None = None,
        **layout: Any,
    ) -> None:
        self.format, self.layout = format, Layout(day_first, **layout)
        self.fields = {field.name: field for field in fields}
        self._encoders = {
            field.name: FieldEncoder(field, fits[field.name], format.levels_above(field.per)) for field in fields
        }
        self.input_types = _input_types(self._encoders.values())

    @classmethod
    def fit(
        cls,
        format: Format,
        fields: Sequence[Field],
        paths: Tables,
        *,
        held_out: HeldOut = 0.0,
        seed: int = 1,
        events: Tables = None,
        join: Tables = None,
    ) -> tuple[Encoding, Dataset, Dataset | None]:
        """Read the training data, and fit vocabularies, labels, class weights and scaling on it.

        Args:
            format: How the files are laid out.
            fields: What to make of their columns.
            paths: A file or a data frame, or several. Any file may be gzipped, and `-` is standard input.
            held_out: What to keep apart for validation: a fraction of the samples, 'last' for each one's last step,
                or all from a time on, as in '2024-06-01' or 'day from 400'.
            seed: Decides which samples a fraction takes. Those with one id stay together.
            events: The event table, where `paths` has a row for each sample.
            join: A lookup table, a list of them, or a dict of them by the column that holds their ids.

        Returns:
            The encoding, the training samples, which shuffle, and the held-out samples or None. Of held-out
            samples, only the label names are fitted.
        """
        _check_fields(format, fields)
        holdout = Holdout.parse(held_out, format)
        corpus = CorpusReader(format, [*fields, *holdout.fields]).read(paths, Related(events, join))
        if format.id and corpus.ids is None:
            raise DataError(f"{corpus.files[0]} has no column '{format.id}', which the format names as its id")
        fields = [replace(field, per="sample") if field.name in corpus.attributes else field for field in fields]
        split, layout = holdout.split(corpus, format, fields, seed), corpus.layout
        # A model of what comes next is meant to meet its samples again, with more steps.
        if split.steps is None and not any(field.next_step for field in fields):
            layout = replace(layout, ids=sketch_ids(corpus, format, np.flatnonzero(split.training)))
        encoding = cls(format, fields, fit_fields(fields, corpus, split), **vars(layout))
        return encoding, *encoding._divided(corpus, split)

    def open_training(
        self, paths: Tables, *, held_out: HeldOut = 0.0, seed: int = 1, events: Tables = None, join: Tables = None
    ) -> tuple[Dataset, Dataset | None]:
        """Read training data without fitting again, to resume or to train on more data.

        Args:
            paths: A file or a data frame, or several. Any file may be gzipped, and `-` is standard input.
            held_out: What to keep apart for validation: a fraction of the samples, 'last' for each one's last step,
                or all from a time on, as in '2024-06-01' or 'day from 400'.
            seed: Decides which samples a fraction takes. Those with one id stay together.
            events: The event table, where `paths` has a row for each sample.
            join: A lookup table, a list of them, or a dict of them by the column that holds their ids.

        Returns:
            The training samples, and the held-out samples or None, as `fit` gives them.
        """
        return self.continued(paths, Related(events, join), held_out, seed)[1:]

    def continued(
        self, data: Tables, related: Related, held_out: HeldOut = 0.0, seed: int = 1, *, grow: bool = False
    ) -> tuple[Encoding, Dataset, Dataset | None]:
        """For rgm's own use: `open_training`, after the encoding to train with. With `grow`, that has the new words."""
        holdout, reader = Holdout.parse(held_out, self.format), self._reader(targets=True)
        corpus = replace(reader, fields=[*reader.fields, *holdout.fields]).read(data, related)
        split, encoding = holdout.split(corpus, self.format, reader.fields, seed), self
        if grow:
            fits = grown_fits(self._encoders, corpus, split)
            encoding = Encoding(self.format, reader.fields, fits, **vars(self.layout))
        report_unknown(encoding._encoders, corpus, split)
        return encoding, *encoding._divided(corpus, split)

    def open(
        self, paths: Tables, *, targets: bool = True, shuffle: bool = False, events: Tables = None, join: Tables = None
    ) -> Dataset:
        """Read files to test or predict with. There is no word dropout.

        Args:
            paths: A file or a data frame, or several. Any file may be gzipped, and `-` is standard input.
            targets: Whether to read the target fields, which prediction does not need.
            shuffle: Whether each pass has a random order of its own.
            events: The event table, where `paths` has a row for each sample.
            join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
        """
        return self.read(paths, Related(events, join), targets, shuffle)

    def read(self, data: Tables, related: Related, targets: bool, shuffle: bool, keep_order: bool = False) -> Dataset:
        """For rgm's own use: `open`, which with `keep_order` keeps the cells of the order columns to name steps by."""
        reader = replace(self._reader(targets), keep_empty=not targets, keep_order=keep_order)
        corpus = reader.read(data, related)
        if targets and not shuffle:  # so it is to be scored
            warn_of_overlap(corpus, self.format, self.layout.ids)
        elif targets:
            report_unknown(self._encoders, corpus, Holdout().split(corpus, self.format, reader.fields, seed=0))
        return replace(self._dataset(corpus, is_new=True), shuffle=shuffle)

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
        return self.encode_with_ids(records, targets).fields

    def encode_with_ids(self, records: Sequence[Any], targets: bool | None) -> Encoded:
        """For rgm's own use: `encode`, with the ids that the records give."""
        return encode_records(records, self.format, self.layout, self._chosen(targets is not False), bool(targets))

    def decode(self, field: str, value: Ragged) -> list[Any]:
        """Turn the model's inputs or outputs back into a field's own words, labels or numbers.

        Args:
            field: The field's name.
            value: Ids, sets, rows of probabilities, or scaled numbers. Probabilities give the likeliest label, or for
                the kind 'categories' all those above 0.5.

        Returns:
            Nested lists, one item for each sample. Numbers are on the file's own scale.
        """
        return self.encoder(field).decode(value)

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
        return self.encoder(name).field

    def zero_gap(self, field: str) -> float:
        """What the first column of a field of gaps in time holds, once scaled, where no time has passed.

        Args:
            field: The field's name.
        """
        encoder = self.encoder(field)
        return scaled_zero_gap(encoder.field, encoder.fit)

    def restated(self, format: Format, fields: Sequence[Field]) -> Encoding:
        """An encoding with this one's fit, for a config whose files may be laid out in another way.

        Args:
            format: The config's format, which must nest each field as deeply as in training.
            fields: The config's fields. They may differ from the fitted ones in `column`, `missing` and `rare_dropout`,
                and an input in `optional`.
        """
        _check_fields(format, fields)
        if self.layout.events:  # then the fields of the samples' own table need no `per`
            fields = [replace(field, per=field.per or self.field(field.name).per) for field in fields]
        for field in fields:
            trained = self.field(field.name)
            free = ("column", "missing", "rare_dropout", *(() if field.target else ("optional",)))
            for key in (each.name for each in fields_of(Field) if each.name not in free):
                if getattr(field, key) != getattr(trained, key):
                    raise field.refusal(f"the saved model was trained with {key} = {getattr(trained, key)!r}")
        if format.window_size != self.format.window_size or bool(format.cutoff) != bool(self.format.cutoff):
            trained_with = f"window = {self.format.window!r} and cutoff = {self.format.cutoff!r}"
            raise format.refusal(f"the saved model was trained with {trained_with}")
        fits = {name: encoder.fit for name, encoder in self._encoders.items()}
        for field in fields:
            check_fit(field, fits)
        restated = Encoding(format, fields, fits, **vars(self.layout))
        for field in fields:
            if (depth := self._encoders[field.name].depth) != restated._encoders[field.name].depth:
                raise field.refusal(f"the saved model needs it nested {depth} deep, so group the rows as in training")
        return restated

    def to_json(self) -> dict[str, Any]:
        """The encoding as plain dicts and lists, as a checkpoint stores it."""
        return {
            "version": VERSION,
            "format": self.format.to_json(),
            "day_first": self.layout.day_first,
            **{key: value for key, value in schema.write(Layout, self.layout).items() if value},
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
            return cls(format, fields, fits, **{key: stored[key] for key in vars(Layout()) if key in stored})
        except ConfigError as error:
            raise ConfigError(f"the stored encoding cannot be used: {error}") from None

    def encoder(self, name: str) -> FieldEncoder:
        """For rgm's own use: the encoder of a field."""
        if name not in self._encoders:
            raise ConfigError(f"the data has no field '{name}'. {suggest(str(name), self._encoders)}")
        return self._encoders[name]

    def _mark(self, field: str, mark: str) -> int:
        if mark not in (ids := self.encoder(field).ids):
            raise ConfigError(f"field '{field}' has no start and end marks; set marks")
        return ids[mark]

    def _chosen(self, targets: bool) -> list[FieldEncoder]:
        """The encoders of the fields to read. A model that has only targets, as a generator does, reads them all."""
        encoders = list(self._encoders.values())
        return [encoder for encoder in encoders if targets or not encoder.field.target] or encoders

    def _dataset(self, corpus: Corpus, is_new: bool = False) -> Dataset:
        encoders, store = {name: each for name, each in self._encoders.items() if name in corpus.columns}, ColumnStore()
        ids = {name: encoder.look_up(corpus.words) for name, encoder in encoders.items()}
        samples = usable_samples(corpus, encoders, ids)
        for name, encoder in encoders.items():
            require_same_times(corpus.dated, encoder)
            warn_of_input(corpus, encoder, ids[name], is_new)
        for _, columns in corpus.blocks():
            for name, encoder in encoders.items():
                store.append(encoder.encode(columns, ids[name]))
        labels = {name: LabelReader(each, corpus.words) for name, each in encoders.items() if each.field.target}
        types, left_out = _input_types(encoders.values()), len(corpus) - len(samples)
        return Dataset(types, store.finish(), corpus, samples, labels=labels, left_out=left_out)

    def _reader(self, targets: bool) -> CorpusReader:
        encoders = self._chosen(targets)
        nesting = {name: depth for encoder in encoders for name, depth in encoder.nesting.items()}
        return CorpusReader(self.format, [encoder.field for encoder in encoders], nesting, self.layout)

    def _divided(self, corpus: Corpus, split: Split) -> tuple[Dataset, Dataset | None]:
        """The training samples, with shuffling and word dropout, and the held-out samples if there are any."""
        whole, dropout = self._dataset(corpus), {}
        for name, encoder in self._encoders.items():
            if (rate := encoder.field.rare_dropout) and not encoder.field.target and encoder.field.kind == "category":
                counts = training_counts(name, whole.columns[name], len(encoder.fit.names), corpus, split)
                chances = (rate / (float(rate) + counts)).astype(np.float32)
                chances[[encoder.ids[mark] for mark in (START, END) if mark in encoder.ids]] = 0
                dropout[name] = WordDropout(chances, encoder.ids[UNKNOWN])
        train, dev = split.divide(whole, list(self.fields.values()))
        return replace(train, shuffle=True, dropout=dropout), dev


def _input_types(encoders: Iterable[FieldEncoder]) -> dict[str, InputType]:
    return {name: input_type for encoder in encoders for name, input_type in encoder.input_types.items()}


def _check_fields(format: Format, fields: Sequence[Field]) -> None:
    if not fields:
        raise ConfigError("the data needs at least one field")
    has_dates = bool(format.order_by) or any(field.kind == "time" for field in fields)
    format.refuse_unless(has_dates, "day_first date_format", "the dates of order_by, or of a field of times")
    names = [field.name for field in fields]
    names += [name for field in fields if field.is_weighted for name in (field.weight_name, field.known_name)]
    owners = [field.name for field in fields if field.has_words and field.vocabulary is None]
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
