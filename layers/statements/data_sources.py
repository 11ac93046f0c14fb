"""Where a config's data comes from: what the caller asks for, and what the config states.

Nothing is opened here. The loader does that when the whole config has run.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from rgm.layers.base.network import current, here, require
from rgm.layers.statements.provider import Provider
from rgm.ragged import InputType
from rgm.readers import Encoding
from rgm.readers.source import Source

__all__ = ["define_py_data_sources2"]

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


@dataclass(frozen=True)
class OpenedData:
    """The data sets of a config, ready to be read, and the type of each input."""

    input_types: Mapping[str, InputType]
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    encoding: Encoding | None = None


@dataclass(frozen=True)
class ProviderSpec:
    """What `define_py_data_sources2` said of the training data, or of the test data."""

    place: str
    listing: Any  # a file that lists the data files, or a list of them
    module: Any
    obj: Any
    args: Any

    def __post_init__(self) -> None:
        for value, kinds, expected in [
            (
                self.listing,
                str | os.PathLike | list | tuple | None,
                "a list file's name, a list of data files, or None",
            ),
            (self.module, str | ModuleType | None, "a module's name"),
            (self.obj, str | Provider, "a provider's name"),
            (self.args, str | Mapping | None, "a dict"),
        ]:
            require(isinstance(value, kinds), f"define_py_data_sources2 expected {expected}, not {value!r:.60}")


# The (train, test) providers of `define_py_data_sources2`, or the function that opens the files of `read_data`.
DataStatement = tuple[ProviderSpec, ProviderSpec] | Callable[[], OpenedData]


@dataclass
class DataSources:
    """The caller's request for data, and the config's statement of it. Files named here replace the config's own."""

    folder: Path = field(default_factory=Path)  # the config's
    train: Sequence[str] = ()
    dev: Sequence[str] = ()
    test: Sequence[str] = ()
    encoding: Encoding | None = None  # a checkpoint's, to use in place of fitting one
    training: bool = True  # whether the training data is wanted
    statement: DataStatement | None = None
    place: str = ""  # of the statement

    def state(self, statement: DataStatement) -> None:
        """Record the config's statement. A second one is refused."""
        require(self.statement is None, f"the data was already stated at {self.place}")
        self.statement, self.place = statement, here()


def data_sources() -> DataSources:
    """The data sources of the open network."""
    network = current()
    if network.data_sources is None:
        network.data_sources = DataSources()
    sources: DataSources = network.data_sources
    return sources


def define_py_data_sources2(train_list: Any, test_list: Any, module: Any, obj: Any, args: Any = None) -> None:
    """State that the data comes from a generator marked with `@provider`.

    `module`, `obj` and `args` may each be a (train, test) pair. A relative path starts from the working directory, or
    else from the folder of the config or of the list.

    Args:
        train_list: A file that names one training file a line, or a Python list of training files, or None.
        test_list: The same for the test data.
        module: The module that holds the provider, or its name. It is looked for in the working directory, beside
            the config, and then among the installed packages.
        obj: The provider's name in `module`, or the provider itself.
        args: A dict of keyword arguments for the provider's `init_hook`. A string is passed as `args=`.

    Example:
        define_py_data_sources2("train.list", "test.list", module="provider", obj="process", args={"size": 100})
    """
    sources = data_sources()
    pairs = (train_list, test_list), _pair(module, "module"), _pair(obj, "obj"), _pair(args, "args")
    train, test = (ProviderSpec(here(), *side) for side in zip(*pairs, strict=True))
    sources.state((train, test))


def _pair(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return value, value
    require(len(value) == 2, f"{name} is one value, or a (train, test) pair, but it has {len(value)} items")
    return value
