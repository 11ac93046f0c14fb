"""The interface that `Op.to_onnx` is written against. `rgm.onnx.translation` implements it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from rgm.graph.nodes import Node
from rgm.ragged.value import Array
from rgm.tracing.nested import Entries, Nested
from rgm.tracing.tensors import Tensor


class Exporter(Protocol):
    """What a translation may need besides its inputs.

    Attributes:
        parameters: The values of the model's parameters, by name.
        fields: The batch, by field.
        entries: The rows of each sparse field.
    """

    @property
    def parameters(self) -> Mapping[str, Array]: ...

    @property
    def fields(self) -> Mapping[str, Nested]: ...

    @property
    def entries(self) -> Mapping[str, Entries]: ...

    @property
    def sample_count(self) -> Tensor:
        """The number of samples in the batch, as a scalar."""

    def refuse(self, is_wrong: Tensor, problem: str) -> None:
        """Have the file fail on a batch for which any of the booleans `is_wrong` is true, and name the `problem`."""

    def align(self, node: Node, first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> None:
        """Have the file fail unless two inputs of `node`, whose offsets these are, have equal lengths.

        Values of different depths need only equally many rows in each sample or step, as in `Vectoriser.align`.
        """
