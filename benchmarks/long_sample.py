"""Training on one very long sample, made by repeating a workload's data, and the memory that it takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import rgm
from benchmarks import harness, workloads
from benchmarks.lstm import Array
from benchmarks.workloads import Workload

SHORT = 1000  # tokens of the run that the others' memory is measured from


class Usage(NamedTuple):
    seconds: float
    extra: int  # the peak resident bytes above those of the short run
    input: int  # the bytes of ids and offsets


def stretched(workload: Workload, tokens: int) -> dict[str, rgm.Ragged]:
    """One sample of exactly so many tokens."""

    def repeated(field: str, count: int) -> Array:
        return np.resize(np.array(workloads.leaves(workload.columns[field]), np.int32), count)

    def sequence(field: str, count: int) -> rgm.Ragged:
        return rgm.Ragged(repeated(field, count), (np.array([0, count]),))

    if workload.model == "tagger":
        return {field: sequence(field, tokens) for field in ("words", "label")}
    lengths = [len(part) for sample in workload.columns["words"] for part in sample]
    ends = np.tile(lengths, tokens // sum(lengths) + 1).cumsum()
    offsets = np.concatenate([[0], ends[ends < tokens], [tokens]])
    count = len(offsets) - 1
    label = sequence("label", count) if workload.model == "chained" else rgm.Ragged(repeated("label", 1))
    return {"words": rgm.Ragged(repeated("words", tokens), (np.array([0, count]), offsets)), "label": label}


def _usage(prepare: Callable[[dict[str, rgm.Ragged]], Callable[[], object]], workload: Workload, tokens: int) -> Usage:
    prepare(stretched(workload, SHORT))()
    usual, fields = harness.peak_resident(), stretched(workload, tokens)
    seconds = harness.seconds(prepare(fields))
    size = sum(array.nbytes for value in fields.values() for array in (value.array, *value.offsets))
    return Usage(seconds, harness.peak_resident() - usual, size)


def in_rgm(workload: Workload, tokens: int, budget: int | str) -> Usage:
    from benchmarks import rgm_models

    model = rgm_models.build(workload, memory_budget=budget)
    return _usage(lambda fields: partial(model.fit, fields, num_passes=1), workload, tokens)


def in_torch(workload: Workload, tokens: int) -> Usage:
    import torch

    from benchmarks import torch_models

    if workload.model != "hier":
        torch.set_num_threads(1)  # steps of one row are too small to share

    def prepare(fields: dict[str, rgm.Ragged]) -> Callable[[], None]:
        columns = {name: value.tolist() for name, value in fields.items()}
        return partial(*torch_models.learner(replace(workload, columns=columns)))

    return _usage(prepare, workload, tokens)
