"""A config's data, read by rgm's own readers in place of a provider."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rgm.errors import ConfigError, suggest
from rgm.layers.base.attributes import ParameterAttribute
from rgm.layers.base.layer import Layer
from rgm.layers.base.network import PlacedError, current, refuse, require
from rgm.layers.interface import data_layer
from rgm.layers.statements.data_sources import Opened, data_sources
from rgm.readers import Encoding, Field, Format, load_vectors

__all__ = ["Field", "Format", "read_data"]

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


class Data:
    """The fields of a config's data, as layers. Their sizes are known, because the training data has been read."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._layers: dict[str, Layer] = {}

    def size(self, name: str) -> int:
        """The number of words, labels or columns."""
        types = self.encoding.input_types
        require(name in types, f"the data has no field '{name}'. {suggest(str(name), types)}")
        return types[name].size

    def layer(self, name: str) -> Layer:
        if name not in self._layers:
            self._layers[name] = data_layer(name=name, size=self.size(name))
        return self._layers[name]

    def weight(self, name: str) -> Layer | None:
        """For a target's cost: its class weights, and 0 at steps with no label. None where all weigh 1."""
        field = self._field(name)
        return self.layer(field.weight_name) if field.is_weighted else None

    def known(self, name: str) -> Layer | None:
        """For a target's evaluators: 1, or 0 at steps with no label."""
        field = self._field(name)
        return self.layer(field.known_name) if field.is_weighted else None

    def start_id(self, name: str) -> int:
        with _placed():
            return self.encoding.start_id(name)

    def end_id(self, name: str) -> int:
        with _placed():
            return self.encoding.end_id(name)

    def vectors(
        self, name: str, path: str | os.PathLike[str], param_attr: ParameterAttribute | None = None
    ) -> ParameterAttribute:
        """The `param_attr` of an embedding that starts from a word2vec or GloVe text file."""
        words, attribute = self.encoding.names(self._field(name).name), param_attr or ParameterAttribute()
        if words is None:
            refuse(f"field '{name}' holds numbers, so it has no word vectors")
        parameter, asked = attribute.name or f"_{name}.vectors", data_sources()
        if asked.encoding is None:  # or else the checkpoint holds them, and the file may be gone
            current().initial_values[parameter] = load_vectors(asked.folder / os.path.expanduser(path), words)
        return replace(attribute, name=parameter)

    def _field(self, name: str) -> Field:
        self.size(name)
        with _placed():
            return self.encoding.field(name)


def read_data(
    format: Format | Mapping[str, Any] | str,
    fields: Sequence[Field | Mapping[str, Any]] | Mapping[str, Mapping[str, Any]],
    *,
    train: Files = None,
    dev: Files = None,
    test: Files = None,
    held_out: float = 0.0,
) -> Data:
    """State the data, and fit its vocabularies. Paths start from the config's folder.

    `held_out` is the fraction of the training samples that serves as the dev set, unless dev files are given.
    """
    asked = data_sources()
    require(not (dev and held_out), "read_data: give dev or held_out, but not both")
    train_files, dev_files = asked.train or _beside_config(train), asked.dev or _beside_config(dev)
    test_files = asked.test or _beside_config(test)
    held_out = 0.0 if dev_files else held_out
    with _placed():
        layout, described = _format(format), _fields(fields)
        if asked.training or asked.encoding is None:
            require(train_files, "there is no training data. Name it in the config, or with --train_data.")
        if (encoding := asked.encoding) is None:
            encoding, *sources = Encoding.fit(layout, described, train_files, held_out=held_out)
        else:
            encoding = encoding.restated(layout, described)
            sources = [*encoding.open_training(train_files, held_out=held_out)] if asked.training else [None, None]

    def open_all() -> Opened:
        dev_source = encoding.open(dev_files) if dev_files and (asked.training or not test_files) else sources[1]
        test_source = encoding.open(test_files) if test_files else None
        return Opened(encoding.input_types, sources[0] if asked.training else None, dev_source, test_source, encoding)

    asked.state(open_all)
    return Data(encoding)


@contextmanager
def _placed() -> Iterator[None]:
    try:
        yield
    except PlacedError:
        raise
    except ConfigError as error:
        refuse(str(error))


def _beside_config(files: Any) -> list[str]:
    paths = files if isinstance(files, list | tuple) else [] if files is None else [files]
    require(all(isinstance(path, str | os.PathLike) for path in paths), f"expected file names, not {files!r}")
    return [path if path == "-" else str(data_sources().folder / os.path.expanduser(path)) for path in paths]


def _format(format: Any) -> Format:
    if isinstance(format, Format):
        return format
    return Format.from_json({"kind": format} if isinstance(format, str) else format)


def _fields(fields: Any) -> list[Field]:
    if isinstance(fields, Mapping):
        fields = [{"name": name, **keys} if isinstance(keys, Mapping) else keys for name, keys in fields.items()]
    require(isinstance(fields, list | tuple), f"read_data: fields must be a list of Field(...), not {fields!r}")
    return [field if isinstance(field, Field) else Field.from_json(field) for field in fields]
