"""From a file's inputs to the model's fields: as they are, or through the model's readers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rgm.errors import ConfigError
from rgm.onnx import numbers, words
from rgm.onnx.metadata import facts_of_field
from rgm.onnx.ports import Ports, values_name
from rgm.ragged import InputType
from rgm.ragged.nested import LARGEST
from rgm.readers.field_encoder import FieldEncoder
from rgm.readers.format import Format
from rgm.readers.scaling import Scaler
from rgm.spec.job import Job
from rgm.tracing.nested import Entries, Nested, positions
from rgm.tracing.tensors import Tensor, arange, call, concatenate, failure_if, full, guarded, maximum

CUTOFF_NAME = "cutoff"


def categories_name(name: str) -> str:
    """The name of the input that holds the `scale_by` column of the field `name`."""
    return f"{name}_by"


class Inputs:
    """Declares the inputs that some fields need, and computes the fields from them.

    Args:
        job: The model's job.
        names: The fields.
        ports: What takes the declarations.

    Attributes:
        fields, entries: As in `Exporter`.
    """

    def __init__(self, job: Job, names: Sequence[str], ports: Ports) -> None:
        self.fields: dict[str, Nested] = {}
        self.entries: dict[str, Entries] = {}
        self._ports = ports
        self._cutoffs: Tensor | None = None
        for name in names:
            if job.encoding is None:
                self.fields[name] = self._plain(name, job.graph.inputs[name])
            elif name in job.encoding.fields and not job.encoding.fields[name].next_step:
                self.fields[name] = self._read(job.encoding.format, job.encoding.encoder(name))
            else:
                raise ConfigError(f"layer '{name}' cannot be exported to ONNX: it holds what only labelled data has")

    def checks(self) -> list[Tensor]:
        """The checks that all fields have equally many samples."""
        counts = {name: value.count() for name, value in self.fields.items()}
        if self._cutoffs is not None:
            counts[CUTOFF_NAME] = self._cutoffs.count
        first, *others = counts
        problem = "{} and {} must have equally many samples"
        return [failure_if(~counts[name].equals(counts[first]), problem.format(first, name)) for name in others]

    def _plain(self, name: str, kind: InputType) -> Nested:
        """A field of a model that has no readers, whose inputs are its ids and numbers."""
        if kind.kind == "dense":
            value = self._ports.input(name, np.float32, (kind.size,), kind.depth, holds="numbers")
            return Nested(_finite(name, value.rows), value.offsets)
        value = self._ports.input(name, np.int64, (), kind.depth + (kind.kind != "ids"), holds="ids", size=kind.size)
        check = failure_if((value.rows < 0) | (value.rows >= kind.size), f"{name} must be from 0 to {kind.size - 1}")
        ids = guarded(value.rows, check)
        if kind.kind == "ids":
            return Nested(ids, value.offsets)
        values = full([ids.count], 1)
        if kind.kind == "sparse":
            values = _finite(name, self._ports.input_beside(values_name(name), np.float32, name, holds="numbers"))
        return self._sparse(name, Entries(ids, values, value.offsets[-1]), value)

    def _read(self, format: Format, encoder: FieldEncoder) -> Nested:
        """A field whose inputs are raw strings, numbers or times, encoded as its reader does it."""
        field, facts = encoder.field, facts_of_field(format, encoder)
        if field.has_words:
            value = self._ports.input(field.name, object, (), encoder.depth + (field.kind == "categories"), **facts)
            ids = Nested(words.looked_up(encoder, value.rows), value.offsets)
            if field.kind == "categories":
                return self._sparse(field.name, words.as_sets(ids, len(encoder.fit.names)), value)
            ids = Nested(maximum(ids.rows, 0), ids.offsets) if field.target else ids
            return words.marked(encoder, ids) if field.marks else ids
        scaler, categories = Scaler(field, encoder.fit), None
        row_shape = () if field.kind == "time" else (scaler.width,)
        value = self._ports.input(field.name, np.float64, row_shape, encoder.depth, **facts)
        if field.kind == "time" and encoder.depth == encoder.group_levels == 1 and field.columns == format.order_by[:1]:
            value = _in_order(field.name, value)
        if "until" in encoder.fit.features and self._cutoffs is None:
            facts = {"holds": "times", "columns": [format.cutoff], "levels": []}
            self._cutoffs = self._ports.input(CUTOFF_NAME, np.float64, (), 0, **facts).rows
        rows = numbers.time_features(encoder.fit.features, value, self._cutoffs) if field.kind == "time" else value.rows
        if field.scale_by:
            name, columns = categories_name(field.name), [field.scale_by]
            given = self._ports.input_beside(name, object, field.name, holds="strings", columns=columns)
            categories = words.looked_up(encoder, given)
        return Nested(numbers.scaled(scaler, rows, categories), value.offsets)

    def _sparse(self, name: str, entries: Entries, given: Nested) -> Nested:
        """A field of sparse rows, which are the innermost sequences of what was `given`."""
        self.entries[name] = entries
        return Nested(arange(entries.offsets.count - 1), given.above(1))


def _finite(name: str, rows: Tensor) -> Tensor:
    return guarded(rows, failure_if(~(call("Abs", rows) <= LARGEST), f"{name} must hold finite numbers"))


def _in_order(name: str, times: Nested) -> Nested:
    """The times that order each sample's steps. The file cannot sort the steps, so it fails if they go back."""
    goes_back = (positions(times.offsets[0]) > 0) & (times.rows < concatenate([[0], times.rows])[:-1])
    check = failure_if(goes_back, f"{name} must not go back within a sample, so sort the rows first")
    return Nested(guarded(times.rows, check), times.offsets)
