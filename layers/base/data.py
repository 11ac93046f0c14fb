"""Where a config's data comes from: what the caller asks for, and what the config states."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rgm.ragged import InputType
from rgm.readers import Encoding
from rgm.readers.corpus_reader import Related
from rgm.readers.source import Source
from rgm.readers.table_inputs import Named


@dataclass(frozen=True)
class OpenedData:
    """The data sets of a config, ready to be read, and the type of each input."""

    input_types: Mapping[str, InputType]
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    encoding: Encoding | None = None
    related: Related = field(default_factory=Related)


@dataclass(frozen=True)
class ProviderSpec:
    """What `define_py_data_sources2` said of the training data, or of the test data."""

    place: str
    listing: Any  # a file that lists the data files, or a list of them
    module: Any
    obj: Any
    args: Any


# The (train, test) providers of `define_py_data_sources2`, or the function that opens the files of `read_data`.
DataStatement = tuple[ProviderSpec, ProviderSpec] | Callable[[], OpenedData]


@dataclass
class DataSources:
    """The caller's request for data, and the config's statement of it. Files named here replace the config's own."""

    folder: Path = Path()  # the config's, from which its relative paths start
    train: Sequence[Named] = ()
    dev: Sequence[Named] = ()
    test: Sequence[Named] = ()
    encoding: Encoding | None = None  # a checkpoint's, to use in place of fitting one
    training: bool = True  # whether the training data is wanted
    related: Related = field(default_factory=Related)
    grow: bool = False  # whether that encoding takes in the training data's new words
    statement: DataStatement | None = None
    place: str = ""  # of the statement
