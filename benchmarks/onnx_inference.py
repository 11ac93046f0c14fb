"""Prediction in ONNX Runtime, with given weights, on graphs written by hand around its LSTM operator."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from benchmarks import harness
from benchmarks.lstm import Array, Classifier, Lstm, padded


def _constants(weights: Lstm) -> dict[str, Array]:
    input, recurrent, bias = weights.ordered("iofg")
    return {"W": input.T[None], "R": recurrent.T[None], "B": np.concatenate([bias, 0 * bias])[None]}


def _model(
    nodes: list[onnx.NodeProto], inputs: list[onnx.ValueInfoProto], constants: dict[str, Array]
) -> onnx.ModelProto:
    tensors = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", inputs, [output], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def classifier(weights: Classifier, threads: int) -> Callable[[list[list[int]]], Array]:
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["x"]),
        helper.make_node("LSTM", ["x", "W", "R", "B", "lengths"], ["", "last"], hidden_size=weights.lstm.hidden),
        helper.make_node("MatMul", ["last", "scores"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["output"]),
    ]
    inputs = [
        helper.make_tensor_value_info("ids", TensorProto.INT64, ["steps", "batch"]),
        helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"]),
    ]
    constants = {"table": weights.table, "scores": weights.scores, **_constants(weights.lstm)}
    session = _session(_model(nodes, inputs, constants), threads)

    def predict(sentences: list[list[int]]) -> Array:
        ids, lengths = padded(sentences)
        return session.run(None, {"ids": ids, "lengths": lengths})[0][0]

    return predict


def recurrence(weights: Lstm, bits: int, threads: int) -> Callable[[Array], Callable[[], Array]]:
    node = helper.make_node("LSTM", ["x", "W", "R", "B"], ["output"], hidden_size=weights.hidden)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["steps", "batch", len(weights.input)])
    model = _model([node], [x], _constants(weights))
    if bits == 8:
        with tempfile.TemporaryDirectory() as folder:
            # Without VNNI, a full range of weights saturates 16-bit sums, and the error is several times as large.
            file, narrow = Path(folder, "int8.onnx"), not harness.has_feature("avx512_vnni", "avx_vnni")
            quantize_dynamic(model, file, per_channel=True, reduce_range=narrow, weight_type=QuantType.QInt8)
            model = onnx.load(file)
        if not any(each.op_type == "DynamicQuantizeLSTM" for each in model.graph.node):
            raise RuntimeError("ONNX Runtime left the LSTM in float32")
    session = _session(model, threads)
    return lambda inputs: lambda: session.run(None, {"x": inputs})[0][:, 0]
