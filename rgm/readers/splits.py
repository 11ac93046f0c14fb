"""Holding dev data out of the training data: at random, as each sample's last step, or from a time on."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np

from rgm.errors import ConfigError, DataError
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of, ranges_of
from rgm.readers import store
from rgm.readers.cell_reader import depth_of, key_texts, numbered, numbering
from rgm.readers.corpus import Corpus
from rgm.readers.dataset import Dataset
from rgm.readers.field import HELD_OUT, Field, with_companions
from rgm.readers.format import Format
from rgm.readers.numbers import NumberParser
from rgm.readers.times import TimeParser, is_before, is_time

HeldOut = float | str | date

_FORMS = 'a fraction from 0 to below 1, "last", or a time, as in "2024-06-01" or "day from 400"'


@dataclass(frozen=True)
class Split:
    """Which samples, or which of their steps, are for training.

    Args:
        training: A mask of the samples that are trained on, whole or in part.
        dev: A mask of those that are validated on. A sample that is cut between its steps is in both.
        steps: Where samples are cut, how many of each one's first steps are for training.
        cut: The fields whose outermost level is those steps.
    """

    training: Array
    dev: Array
    steps: Array | None = None
    cut: Collection[str] = ()

    def training_rows(self, name: str, value: Ragged, samples: slice) -> Array:
        """A mask of the rows that are for training, in a field's value for a range of samples."""
        if self.steps is None or name not in self.cut:
            return np.repeat(self.training[samples], np.diff(value.row_offsets()))
        return _leading_rows(value, _rows_in_steps(value, self.steps[samples]))

    def divide(self, whole: Dataset, fields: Sequence[Field]) -> tuple[Dataset, Dataset | None]:
        """The training and the dev samples. A cut sample is whole in the latter, but only its later labels count."""
        train, dev = _part(whole, self.training), _part(whole, self.dev)
        if self.steps is not None:
            train, dev = self._cut(train, dev, self.steps, [each for each in fields if each.target])
        return train, dev if dev.sample_count else None

    def _cut(self, train: Dataset, dev: Dataset, steps: Array, targets: Sequence[Field]) -> tuple[Dataset, Dataset]:
        earlier, later, words = store.ColumnStore(), store.ColumnStore(), store.ColumnStore()
        for samples, raw in train.corpus.blocks():
            block = {name: value.slice(samples.start, samples.stop) for name, value in train.columns.items()}
            kept = {name: value for name, value in block.items() if name in self.cut}
            for target in targets:
                rows = _rows_in_steps(block[target.name], steps[samples])
                if target.next_step:  # the last of these rows has a held-out step as its label
                    rows -= 1
                is_earlier = _leading_rows(block[target.name], rows)[:, None]
                for name in (target.weight_name, target.known_name):
                    kept[name] = Ragged.trusted(block[name].array * is_earlier, block[name].offsets)
                    later.append({name: Ragged.trusted(block[name].array * ~is_earlier, block[name].offsets)})
            earlier.append({name: _first_steps(value, steps[samples]) for name, value in kept.items()})
            words.append({name: _first_steps(raw[name], steps[samples]) for name in self.cut})
            store.release(*train.columns.values())
        corpus = replace(train.corpus, columns={**train.corpus.columns, **words.finish()})
        return (
            replace(train, columns={**train.columns, **earlier.finish()}, corpus=corpus),
            replace(dev, columns={**dev.columns, **later.finish()}),
        )


@dataclass(frozen=True)
class Holdout:
    """A parsed `held_out`: a fraction, the last of everything, or all from a time on.

    Args:
        fraction: The share of the ids to hold out at random.
        last: Whether to hold out each sample's last step, or with cutoffs each id's last sample.
        column, start: The column of times, and the first time that is held out.
    """

    fraction: float = 0.0
    last: bool = False
    column: str | None = None
    start: str = ""

    @classmethod
    def parse(cls, held_out: HeldOut, format: Format) -> Self:
        """Check a `held_out` argument. A time with no column is of the cutoff, or else of the first `order_by`."""
        if isinstance(held_out, int | float) and not isinstance(held_out, bool) and 0 <= held_out < 1:
            return cls(held_out)
        if held_out == "last":
            return cls(last=True)
        column, named, start = map(str.strip, f" {held_out}".rpartition(" from "))
        is_date = re.match(r"\d{4}-\d\d-\d\d", start) and is_time(start)
        if not (is_date or (named and re.fullmatch(r"-?\d+(\.\d+)?", start))):
            raise ConfigError(f"held_out must be {_FORMS}, not {held_out!r}")
        if not (column := column or format.cutoff or next(iter(format.order_by), "")):
            raise ConfigError(f'rows have no order, so name the column of times: held_out = "COLUMN from {start}"')
        return cls(column=column, start=start)

    @property
    def fields(self) -> list[Field]:
        """The fields that must be read beside the model's own."""
        return [Field(HELD_OUT, "time", (self.column,))] if self.column else []

    def split(self, corpus: Corpus, format: Format, fields: Sequence[Field], seed: int) -> Split:
        """Divide a corpus that has the `fields`. Unless nothing is to be held out, neither side is empty."""
        if not (self.last or self.column):
            return _by_sample(_at_random(corpus, format, self.fraction, seed))
        depths = {
            each.name: depth_of(each, corpus.nesting[each.name], format.levels_above(each.per)) for each in fields
        }
        targets = [each for each in fields if each.target]
        if format.cutoff and self.column in (None, format.cutoff):
            split = _by_sample(self._late_rows(corpus) if self.column else _last_of_each_id(corpus))
        elif self.column and not (corpus.columns[HELD_OUT].depth and all(depths[each.name] for each in targets)):
            late = offsets_of(self._late_rows(corpus))[corpus.columns[HELD_OUT].row_offsets()]
            split = _by_sample(np.diff(late) > 0)
        else:
            split = self._by_step(corpus, fields, depths)
        if not (split.training.any() and split.dev.any()):
            side = "validate" if split.training.any() else "train"
            cause = f"{self.column!r} from {self.start}" if self.column else "the last step of those with several"
            raise DataError(f"{', '.join(corpus.files)}: holding out {cause} leaves nothing to {side} on")
        return split

    def _late_rows(self, corpus: Corpus) -> Array:
        """A mask of the rows of the column of times that are held out."""
        parser, times = TimeParser(NumberParser("."), day_first=None), corpus.columns[HELD_OUT].array
        start = parser.read([self.start])[:, :2]
        if corpus.dated.get(HELD_OUT) != parser.holds_dates:
            holds = "numbers" if parser.holds_dates else "dates"
            raise DataError(f"column {self.column!r} has {holds}, so it cannot be held out from {self.start}")
        parts = [~is_before(times[first:stop], start) for first, stop in store.blocks(len(times), times)]
        return np.concatenate([np.zeros(0, bool), *parts])

    def _by_step(self, corpus: Corpus, fields: Sequence[Field], depths: Mapping[str, int]) -> Split:
        """Cut each sample before its last step, or before the first step that has any late row."""
        targets = [each for each in fields if each.target]
        if not targets or not all(depths[each.name] for each in targets):
            problem = 'held_out = "last" needs targets at every step, or a cutoff'
            raise ConfigError(f"{problem}. For one label a sample, hold out a fraction or a time.")
        starts = corpus.columns[HELD_OUT if self.column else targets[0].name].offsets[0]
        cut = [each for each in fields if depths[each.name] and _same_steps(corpus.columns[each.name], starts)]
        for each in fields:
            if each.target and each not in cut:
                raise each.refusal("its steps are not those that held_out divides. Hold out a fraction.")
            if each.target and not each.is_weighted:
                raise each.refusal("held_out leaves some of its steps with no label, so set optional = true")
            if each in cut and each.marks and depths[each.name] == 1:
                raise each.refusal("held_out cannot cut a sequence that has marks. Hold out a fraction.")
        lengths = np.diff(starts)
        steps = np.where(lengths > 1, lengths - 1, lengths)
        if self.column:
            late = offsets_of(self._late_rows(corpus))[corpus.columns[HELD_OUT].row_offsets(1)]
            steps = np.minimum(np.searchsorted(late, late[starts[:-1]], "right") - 1 - starts[:-1], lengths)
        return Split(steps > 0, steps < lengths, steps, [each.name for each in with_companions(cut)])


def _part(whole: Dataset, mask: Array) -> Dataset:
    samples = whole.samples[mask[whole.samples]]
    return replace(whole, samples=samples, left_out=int(mask.sum()) - len(samples))


def _by_sample(is_held_out: Array) -> Split:
    return Split(~is_held_out, is_held_out)


def _at_random(corpus: Corpus, format: Format, fraction: float, seed: int) -> Array:
    """A mask of the samples of a random share of the ids."""
    if not fraction:
        return np.zeros(len(corpus), bool)
    entities = _entities(corpus, format)
    chosen = np.zeros(total := int(entities.max()) + 1, bool)
    if total < 2:
        only = "sample" if len(corpus) == 1 else f"id in {format.id_column!r}"
        advice = "Set held_out = 0, or hold out a time."
        raise DataError(f"{corpus.files[0]} has only one {only}, so none can be held out. {advice}")
    count = min(max(round(fraction * total), 1), total - 1)
    chosen[np.random.default_rng(seed % 2**64).permutation(total)[:count]] = True
    return np.asarray(chosen[entities])


def _entities(corpus: Corpus, format: Format) -> Array:
    """The number of each sample's id, in the order in which they appear. A sample with none has its own number."""
    if corpus.ids is None or not format.is_tabular:  # the ids of sentences start again in each file
        return np.arange(len(corpus))
    names = key_texts(corpus.ids.cells)
    if len(set(names)) == 1 and not format.group_by:  # a column that never changes names nothing
        return np.arange(len(corpus))
    return numbered([names[code] or sample for sample, code in enumerate(corpus.ids.codes.tolist())], numbering())


def _last_of_each_id(corpus: Corpus) -> Array:
    """A mask of the samples with their id's latest cutoff, unless it has no other."""
    assert corpus.ids is not None
    ids, times = corpus.ids.codes, corpus.cutoffs
    order = np.lexsort((*times.T[::-1], ids))
    bounds = offsets_of(np.bincount(ids))
    first, last = times[order[bounds[:-1]]][ids], times[order[bounds[1:] - 1]][ids]
    return np.asarray(~is_before(times, last) & is_before(first, last))


def _same_steps(value: Ragged, starts: Array) -> bool:
    return np.array_equal(value.offsets[0], starts)


def _rows_in_steps(value: Ragged, steps: Array) -> Array:
    """How many rows each sample has in so many of its first steps."""
    starts, rows = value.offsets[0][:-1], value.row_offsets(1)
    return np.asarray(rows[starts + steps] - rows[starts])


def _leading_rows(value: Ragged, counts: Array) -> Array:
    """A mask of so many of each sample's first rows."""
    starts = value.row_offsets()
    return np.arange(starts[-1]) < np.repeat(starts[:-1] + counts, np.diff(starts))


def _first_steps(value: Ragged, counts: Array) -> Ragged:
    """A copy of so many of each sample's first steps."""
    starts, chosen = ranges_of(value.offsets[0][:-1], counts)
    steps = Ragged.trusted(value.rows, value.offsets[1:]).take(chosen)
    return Ragged.trusted(steps.rows, (starts, *steps.offsets))
