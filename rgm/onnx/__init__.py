"""Exporting a model as one ONNX file. Only this package needs `onnx` and `onnxruntime`, and only once it is used."""

from pathlib import Path

from rgm.extras import require_extra
from rgm.files import replacing
from rgm.machine import Parameters
from rgm.spec.job import Job


def export(job: Job, parameters: Parameters, path: Path) -> None:
    """Write the file that computes a job's outputs, once it has given what the machine gives on a made-up batch."""
    require_extra("exporting to ONNX", "onnx", "onnx", "onnxruntime")
    from rgm.onnx.check import check
    from rgm.onnx.conversion import convert

    content = convert(job, parameters)
    check(content, job, parameters)
    with replacing(path) as fresh:
        fresh.write_bytes(content)
