"""Everything that a config states, as plain values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from rgm.graph.nodes import Graph

if TYPE_CHECKING:
    from rgm.readers.encoding import Encoding
    from rgm.readers.source import Source
    from rgm.spec.settings import Settings


@dataclass(frozen=True)
class Evaluator:
    """A metric or a printer: its kind, the layers that it reads by role, and options that JSON can hold."""

    kind: str
    name: str
    layers: Mapping[str, str]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    graph: Graph
    settings: Settings
    evaluators: tuple[Evaluator, ...] = ()
    encoding: Encoding | None = None  # how files become fields, where our readers read them
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    initial_values: Mapping[str, Any] = field(default_factory=dict)  # by parameter, such as pretrained vectors
    is_legacy: bool = False  # its config was written for the original trainer
