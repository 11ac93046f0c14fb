"""Where a config's data comes from: what the caller asked for, and what the config then states."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rgm.layers.base.network import current, here, require
from rgm.ragged import InputType

if TYPE_CHECKING:
    from rgm.layers.legacy.user_code import UserCode
    from rgm.readers.encoding import Encoding
    from rgm.readers.source import Source


@dataclass(frozen=True)
class Opened:
    input_types: Mapping[str, InputType]
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    encoding: Encoding | None = None


@dataclass
class DataSources:
    """Files named here replace the config's own."""

    folder: Path = field(default_factory=Path)  # the config's
    train: Sequence[str] = ()
    dev: Sequence[str] = ()
    test: Sequence[str] = ()
    encoding: Encoding | None = None  # a checkpoint's, to use in place of fitting one
    training: bool = True  # whether the training data is wanted
    code: UserCode | None = None  # of a Python config
    open: Callable[[], Opened] | None = None  # called when the whole config has run
    place: str = ""

    def state(self, opener: Callable[[], Opened]) -> None:
        require(self.open is None, f"the data was already stated at {self.place}")
        self.open, self.place = opener, here()


def data_sources() -> DataSources:
    """Those of the network that is being stated."""
    network = current()
    if network.data_sources is None:
        network.data_sources = DataSources()
    sources: DataSources = network.data_sources
    return sources
