"""A job: a model's definition with its data, which is everything that a config states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rgm.graph.nodes import Graph
from rgm.readers.corpus_reader import Related
from rgm.readers.encoding import Encoding
from rgm.readers.source import Batching, Source
from rgm.spec.heads import Head
from rgm.spec.settings import Settings

DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class Evaluator:
    """A metric or a printer, as a config states it.

    Attributes:
        kind: Its key in `rgm.metrics.KINDS`.
        name: The name of its main figure.
        layers: The layers that it reads, by role, such as `input` and `label`.
        options: Its other arguments, as values that JSON can hold.
        implied: Whether a cost brought it, and no config asked for it. The original trainer's log leaves it out.
    """

    kind: str
    name: str
    layers: Mapping[str, str]
    options: Mapping[str, Any] = field(default_factory=dict)
    implied: bool = False


@dataclass(frozen=True)
class Job:
    """A model's definition, and its data. A checkpoint stores the attributes before `train`.

    Attributes:
        graph: What the model computes.
        settings: How it is trained.
        evaluators: What is reported beside the cost.
        encoding: How files become fields. None where a provider or the caller supplies ids and numbers.
        heads: What each output predicts, by layer.
        vocabularies: By layer, the field whose words its ids or columns stand for.
        priors: By target, its mean in the training data, or how often each class is true there. Baselines use them.
        train: The training data.
        dev: The validation data, which chooses the best pass.
        test: The test data.
        related: The tables of events and the lookup tables that come with any data, unless a call names others.
        initial_values: Starting values by parameter, such as pretrained vectors.
        is_legacy: Whether the config was written for the original trainer.
    """

    graph: Graph
    settings: Settings
    evaluators: tuple[Evaluator, ...] = ()
    encoding: Encoding | None = None
    heads: Mapping[str, Head] = field(default_factory=dict)
    vocabularies: Mapping[str, str] = field(default_factory=dict)
    priors: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    train: Source | None = None
    dev: Source | None = None
    test: Source | None = None
    related: Related = field(default_factory=Related)
    initial_values: Mapping[str, Any] = field(default_factory=dict)
    is_legacy: bool = False

    def batching(self, seed: int = 1) -> Batching:
        """How the settings cut data into batches."""
        size, tokens = self.settings.batch_size, self.settings.batch_tokens
        return Batching(size or (None if tokens else DEFAULT_BATCH_SIZE), tokens, seed)

    def names(self, layer: str) -> Sequence[str] | None:
        """The words or labels that a layer's ids or columns stand for, where they are known."""
        field = self.vocabularies.get(layer) or self.graph.layer(layer).op.input_name
        return self.encoding.names(field) if self.encoding and field else None
