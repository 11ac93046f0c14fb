"""`read_data`: a config's data, read by rgm's own readers in place of a provider."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rgm.errors import DataError, suggest
from rgm.layers.base.attributes import ParameterAttribute
from rgm.layers.base.data import OpenedData
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import current, placed_errors, refuse, require
from rgm.layers.elementwise import slice_layer, slope_intercept_layer
from rgm.layers.interface import data_layer
from rgm.ragged.value import Array
from rgm.readers import Encoding, Field, Format, load_vectors
from rgm.readers.corpus_reader import Related
from rgm.readers.dataset import Dataset
from rgm.readers.frequencies import label_counts
from rgm.readers.splits import HeldOut
from rgm.readers.table_inputs import Named, Tables, listed

__all__ = ["Field", "Format", "read_data"]


class Data:
    """What `read_data` returns: the fields of a config's data, as data layers with known sizes.

    Attributes:
        encoding: The vocabularies and scales that were fitted to the training data.
    """

    def __init__(self, encoding: Encoding, train: Dataset | None = None) -> None:
        self.encoding, self._train = encoding, train

    def size(self, name: str) -> int:
        """A field's size: its number of words, labels or columns.

        Args:
            name: The field.
        """
        types = self.encoding.input_types
        require(name in types, f"the data has no field '{name}'. {suggest(str(name), types)}")
        return types[name].size

    def layer(self, name: str) -> Layer:
        """A field's data layer. Every call gives the same one.

        Args:
            name: The field.
        """
        return data_layer(name, self.size(name))

    def weight(self, name: str) -> Layer | None:
        """The `weight` for a target's cost: its class weights, and 0 at steps with no label.

        Args:
            name: The target field.

        Returns:
            A data layer, or None if every step weighs 1.
        """
        field = self._field(name)
        return self.layer(field.weight_name) if field.is_weighted else None

    def known(self, name: str) -> Layer | None:
        """The `weight` for a target's evaluators: 1, or 0 at steps with no label.

        Args:
            name: The target field.

        Returns:
            A data layer, or None where `weight` gives None.
        """
        field = self._field(name)
        return self.layer(field.known_name) if field.is_weighted else None

    def gaps(self, name: str) -> Layer:
        """The `gaps` for `decay_gru`: a field's gaps on their fitted scale, shifted to be 0 where no time has passed.

        Args:
            name: A field of the kind 'time', or one column of numbers. It cannot be scaled by rank or by category.
        """
        with placed_errors():
            origin = self.encoding.zero_gap(name)
        return slope_intercept_layer(slice_layer(self.layer(name), 0, 1), intercept=-origin)

    def start_id(self, name: str) -> int:
        """The id of the mark that starts a field's sequences, as `bos_id` for `beam_search`.

        Args:
            name: The field.
        """
        with placed_errors():
            return self.encoding.start_id(name)

    def end_id(self, name: str) -> int:
        """The id of the mark that ends a field's sequences, as `eos_id` for `beam_search`.

        Args:
            name: The field.
        """
        with placed_errors():
            return self.encoding.end_id(name)

    def vectors(
        self, name: str, path: str | os.PathLike[str], param_attr: ParameterAttribute | None = None
    ) -> ParameterAttribute:
        """The `param_attr` for an embedding that starts from pretrained word vectors.

        Args:
            name: The field whose words are looked up.
            path: A word2vec or GloVe text file. A relative path starts from the config's folder.
            param_attr: The parameter's other settings. Its name is `_NAME.vectors` unless this gives one.
        """
        words, attribute = self.encoding.names(self._field(name).name), param_attr or ParameterAttribute()
        if words is None:
            refuse(f"field '{name}' holds numbers, so it has no word vectors")
        parameter, asked = attribute.name or f"_{name}.vectors", current().data_sources
        if asked.encoding is None:  # or else the checkpoint holds them, and the file may be gone
            current().initial_values[parameter] = load_vectors(asked.folder / os.path.expanduser(path), words)
        return replace(attribute, name=parameter)

    def frequencies(self, name: str) -> list[float] | None:
        """How often each class of a target occurs in the training data, as `frequencies` for `item_cost`.

        Args:
            name: The target field.

        Returns:
            A count for each id, or None if the model is opened without its training data.
        """
        counted = self._label_counts(name)
        return counted[0].tolist() if counted else None

    def prior(self, name: str, bias_attr: ParameterAttribute | None = None) -> ParameterAttribute:
        """The `bias_attr` for a classifier that starts by predicting the frequencies of a target's classes.

        It holds the logarithms of their shares, or for the kind 'categories' their log-odds. Class weights count.

        Args:
            name: The target field.
            bias_attr: The parameter's other settings. Its name is `_NAME.prior` unless this gives one.
        """
        attribute = bias_attr or ParameterAttribute(initial_std=0.0)
        parameter = attribute.name or f"_{name}.prior"
        if counted := self._label_counts(name):
            counts, total = counted
            others = total - counts if self._field(name).kind == "categories" else total
            current().initial_values[parameter] = np.log((counts + 0.5) / (others + 0.5))[None]
        return replace(attribute, name=parameter)

    def _label_counts(self, name: str) -> tuple[Array, float] | None:
        field = self._field(name)
        require(field.target and field.has_words, f"field '{name}' is no target of classes, so it has no frequencies")
        return label_counts(self._train, field) if self._train else None

    def _field(self, name: str) -> Field:
        self.size(name)  # refuses an unknown name
        with placed_errors():
            return self.encoding.field(name)


def read_data(
    format: Format | Mapping[str, Any] | str,
    fields: Sequence[Field | Mapping[str, Any]] | Mapping[str, Mapping[str, Any]],
    *,
    train: Tables = None,
    dev: Tables = None,
    test: Tables = None,
    held_out: HeldOut = 0.0,
    events: Tables = None,
    join: Tables = None,
) -> Data:
    """State a config's data files and fields, and fit the vocabularies and scales to the training data.

    Relative paths start from the config's folder. Files given to the command, or to `from_config`, replace these.

    Args:
        format: How the files are laid out: a `Format`, a dict of its arguments, or its kind, such as 'csv'.
        fields: The inputs and targets: a list of `Field`s or of dicts of their arguments, or a dict from each name to
            its other arguments.
        train: The training data: a file or a data frame, or several.
        dev: The validation data.
        test: The test data.
        held_out: What to validate on, in place of `dev`: a fraction of the training samples, 'last' for each one's
            last step, or all from a time on, as in '2024-06-01' or 'day from 400'.
        events: The event table, where the data has a row for each sample.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.

    Returns:
        The fields, which give their data layers and sizes.

    Example:
        data = read_data("csv", [Field("text", split="words"), Field("label", target=True)], train="train.csv")
        words = embedding_layer(data.layer("text"), size=64)
    """
    asked = current().data_sources
    train_files = asked.train or _beside_config(train, "training data")
    own_dev, own_test = _beside_config(dev, "dev data"), _beside_config(test, "test data")
    require(not (own_dev and held_out), "read_data: give dev or held_out, but not both")
    dev_files, test_files = asked.dev or own_dev, asked.test or own_test
    held_out = 0.0 if dev_files else held_out
    keyed = join.items() if isinstance(join, Mapping) else [("", join)]
    lookups = {key: found for key, tables in keyed if (found := _beside_config(tables, "lookup table"))}
    related = asked.related.otherwise(Related(_beside_config(events, "events") or None, lookups or None))
    with placed_errors():
        layout, described = _format(format), _fields(fields)
        if asked.training or asked.encoding is None:
            require(train_files, "there is no training data. Name it in the config, or with --train_data.")
        train_source = held_out_source = None
        if asked.encoding is None:
            encoding, train_source, held_out_source = Encoding.fit(
                layout, described, train_files, held_out=held_out, **vars(related)
            )
        else:
            encoding = asked.encoding.restated(layout, described)
            if asked.training:
                encoding, train_source, held_out_source = encoding.continued(
                    train_files, related, held_out, grow=asked.grow
                )

    def open_all() -> OpenedData:
        wants_dev = dev_files and (asked.training or not test_files)
        dev_source = encoding.open(dev_files, **vars(related)) if wants_dev else held_out_source
        test_source = encoding.open(test_files, **vars(related)) if test_files else None
        training = train_source if asked.training else None
        return OpenedData(encoding.input_types, training, dev_source, test_source, encoding, related)

    current().state_data(open_all)
    return Data(encoding, train_source)


def _beside_config(tables: Tables, role: str) -> list[Named]:
    """Some tables, in which relative paths start from the config's folder."""
    try:
        found = listed(tables, role)
    except DataError as error:
        refuse(f"read_data: {error}")
    folder = current().data_sources.folder

    def located(table: Named) -> Path | Named:
        is_path = isinstance(table.data, str | os.PathLike) and table.data != "-"
        return folder / os.path.expanduser(table.data) if is_path else table

    return listed([located(table) for table in found])


def _format(format: Any) -> Format:
    if isinstance(format, Format):
        return format
    return Format.from_json({"kind": format} if isinstance(format, str) else format)


def _fields(fields: Any) -> list[Field]:
    if isinstance(fields, Mapping):
        fields = [{"name": name, **keys} if isinstance(keys, Mapping) else keys for name, keys in fields.items()]
    require(isinstance(fields, list | tuple), f"read_data: fields must be a list of Field(...), not {fields!r}")
    return [field if isinstance(field, Field) else Field.from_json(field) for field in fields]
