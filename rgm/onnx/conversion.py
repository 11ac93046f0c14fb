"""From a job and its parameters to the content of an ONNX file."""

import json
from collections.abc import Mapping

from rgm.errors import ConfigError
from rgm.onnx import metadata
from rgm.onnx.inputs import Inputs
from rgm.onnx.ports import Ports, values_name
from rgm.onnx.predictions import decoded_name, predicted
from rgm.onnx.translation import Translator, needed_fields, row_shape
from rgm.onnx.writing import write
from rgm.ragged.value import Array
from rgm.spec.job import Job
from rgm.tracing.nested import Nested


def convert(job: Job, parameters: Mapping[str, Array]) -> bytes:
    """The file that computes a job's outputs. Raises a `ConfigError` that names any layer that it cannot."""
    graph, ports = job.graph, Ports()
    if not (fields := needed_fields(graph)):
        raise ConfigError("the model cannot be exported to ONNX: it has no output that depends on an input")
    inputs = Inputs(job, fields, ports)
    translator = Translator(graph, parameters, inputs.fields, inputs.entries)
    for name, value in translator.outputs().items():
        node, head = graph.layer(name), job.heads.get(name)
        if node.type.kind == "sparse":
            ids, values, offsets = inputs.entries[node.type.field].take(value.rows)
            ports.output(name, Nested(ids, (*value.offsets, offsets)), ())
            ports.output(values_name(name), Nested(values), (), beside=name)
            continue
        labels = job.encoding.names(head.field) if job.encoding and head and head.field else None
        ports.output(name, value, row_shape(node), **({"labels": labels} if labels else {}))
        if head and (prediction := predicted(job, head, value)):
            ports.output(decoded_name(name), *prediction, predicts=head.field)
    ports.require([*inputs.checks(), *translator.checks])
    described = {"layout": metadata.LAYOUT, **ports.described}
    if job.encoding:
        described |= metadata.description(job.encoding)
    return write(ports.inputs, ports.outputs, {"rgm": json.dumps(described)})
