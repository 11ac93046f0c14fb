"""From a layer's rows to labels and numbers in the user's terms, as `HeadDecoder` does it, in ONNX's operators."""

import numpy as np

from rgm.inference.decoding import LIKELIEST
from rgm.metrics.metric import THRESHOLD, unknown_id
from rgm.onnx import numbers
from rgm.readers.scaling import Scaler
from rgm.spec.heads import Head
from rgm.spec.job import Job
from rgm.tracing.nested import Nested, kept, offsets_of, positions
from rgm.tracing.tensors import call, concatenate, constant, largest, where


def decoded_name(layer: str) -> str:
    """The name of the output that holds what a layer predicts."""
    return f"{layer}_decoded"


def predicted(job: Job, head: Head, value: Nested) -> tuple[Nested, tuple[int, ...]] | None:
    """The prediction from a head's value, and the shape of its rows. None if no reader says what the value means."""
    if job.encoding is None or head.field not in job.encoding.fields:
        return None
    encoder, kind, rows = job.encoding.encoder(head.field), job.graph.layer(head.layer).type, value.rows
    if head.decoding == "numbers" and not encoder.field.scale_by:
        scaler = Scaler(encoder.field, encoder.fit)
        rows, is_scalar = numbers.unscaled(scaler, rows), scaler.width == 1 and not encoder.field.size
        return Nested(rows[:, 0] if is_scalar else rows, value.offsets), () if is_scalar else (scaler.width,)
    if not (names := encoder.fit.names) or (head.decoding == "rows" and kind.kind != "ids"):
        return None
    ids, row_shape = _chosen(head, value, kind.width, unknown_id(names) if kind.width > 1 else None)
    labels = [*names[: kind.width], *map(str, range(len(names), kind.width)), ""]  # the last is for the missing id
    return Nested(constant(labels, object)[ids.rows], ids.offsets), row_shape


def _chosen(head: Head, value: Nested, width: int, unknown: int | None) -> tuple[Nested, tuple[int, ...]]:
    """The ids that a head predicts, and the shape of their rows."""
    if head.decoding == "rows":
        return value, ()
    if head.decoding == "ctc":
        path = value.rows.argmax(1)
        is_new = positions(value.offsets[-1]).equals(0) | ~path.equals(concatenate([[-1], path])[:-1])
        return kept(Nested(path, value.offsets), is_new & (path < width - 1)), ()
    scores = value.rows if unknown is None else where(constant(np.arange(width) != unknown), value.rows, -np.inf)
    if head.decoding == "classes":
        applies = scores >= THRESHOLD
        return Nested(call("NonZero", applies, dtype=np.int64)[1], (*value.offsets, offsets_of(applies.sum(1)))), ()
    if head.decoding == "ranked":
        count = min(LIKELIEST, width - (unknown is not None))
        return Nested(largest(scores, count), value.offsets), (count,)
    return Nested(scores.argmax(1), value.offsets), ()
