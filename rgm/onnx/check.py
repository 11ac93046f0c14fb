"""The check that a file, in ONNX Runtime, gives what the machine and the decoder give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime

from rgm.errors import RgmError, SampleError
from rgm.graph.nodes import Graph
from rgm.inference.decoding import HeadDecoder
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.onnx.ports import offsets_name
from rgm.onnx.predictions import decoded_name
from rgm.onnx.samples import RandomBatch, flattened
from rgm.onnx.translation import needed_fields
from rgm.ragged import Ragged
from rgm.ragged.value import Array
from rgm.spec.job import Job

TOLERANCE = 1e-4  # absolute, and also relative


def check(content: bytes, job: Job, parameters: Parameters) -> None:
    """Raise an `RgmError` that names any output in which the file with some content differs from the machine."""
    fields, machine = needed_fields(job.graph), _float_machine(job.graph, parameters)
    try:
        samples = RandomBatch(job, fields, is_ragged=True)
        wanted = machine.forward(samples.batch).values
    except SampleError:  # the model pairs the rows of fields that are nested in different ways
        samples = RandomBatch(job, fields, is_ragged=False)
        wanted = machine.forward(samples.batch).values
    found = run(open_session(content), samples.feed)
    for name, value in wanted.items():
        for part, array in flattened(name, value.rows, value.offsets).items():
            if not agrees(found[part], array):
                raise _differs(name)
        if decoded_name(name) in found and np.isfinite(found[name]).all():
            # From the file's own rows, so that rounding cannot settle a near tie in two ways.
            decoded = HeadDecoder(job, job.heads[name], None).columns(name, {name: _value(found, name)})[name]
            if not _same(_value(found, decoded_name(name)).tolist(), decoded):
                raise _differs(name)


def open_session(content: bytes) -> Any:
    """A session of ONNX Runtime on one thread, which logs nothing."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def run(session: Any, feed: Mapping[str, Array]) -> dict[str, Array]:
    """All of a session's outputs by name, from those arrays of `feed` that it takes."""
    outputs = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    return {each.name: array for each, array in zip(session.get_outputs(), outputs, strict=True)}


def agrees(found: Array, wanted: Array) -> bool:
    """Whether two arrays have one shape and the same ids, or the same numbers wherever the wanted ones are finite."""
    if found.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    is_finite = np.isfinite(wanted)
    return np.allclose(found[is_finite], wanted[is_finite], rtol=TOLERANCE, atol=TOLERANCE)


def _float_machine(graph: Graph, parameters: Parameters) -> RecurrentGradientMachine:
    """A machine with the floats that any quantised weights stand for. Like the file, it rounds no activations."""
    if parameters.quantized:
        plain = {name: replace(each, quantization=None) for name, each in graph.parameters.items()}
        graph, given, parameters = replace(graph, parameters=plain), parameters, Parameters(plain, None)
        for name in plain:
            parameters[name] = given[name]
    return RecurrentGradientMachine(graph, parameters, threads=1)


def _value(found: Mapping[str, Array], name: str) -> Ragged:
    """An output of the file, with the offsets of all its levels."""
    levels: list[Array] = []
    while offsets_name(name, len(levels)) in found:
        levels.append(found[offsets_name(name, len(levels))])
    return Ragged.trusted(found[name], levels)


def _same(found: Any, wanted: Any) -> bool:
    """Whether two predictions, as nested lists, agree. The file spells the missing id as '', and any other as text."""
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(_same, found, wanted))
    if isinstance(wanted, float):
        return agrees(np.array(found), np.array(wanted))
    return bool(found == ("" if wanted == -1 else str(wanted)))


def _differs(layer: str) -> RgmError:
    problem = f"in ONNX Runtime it differs from rgm's own result by more than {TOLERANCE:g}"
    return RgmError(f"layer '{layer}' cannot be exported to ONNX: {problem}. Nothing was written.")
