"""Models for Python code, from layer functions or from a config."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rgm import checkpoint
from rgm.layers.base.layer import Layer
from rgm.layers.config.loading import Files, load_config, load_function
from rgm.model import Model, Size
from rgm.ragged import InputType
from rgm.training.options import Options


def build(
    define: Callable[[], Layer | Sequence[Layer] | None],
    inputs: Mapping[str, InputType] | None = None,
    *,
    seed: int = 1,
    threads: int | None = None,
    memory_budget: Size = None,
) -> Model:
    """A model from a function that calls layer functions, as a config does, and may return its outputs.

    `inputs` says what each data layer holds, unless the function states its data with `read_data`.
    """
    return Model(load_function(define, inputs), seed=seed, threads=threads, memory_budget=memory_budget)


def from_config(
    path: str | os.PathLike[str],
    config_args: str = "",
    *,
    overrides: Sequence[str] = (),
    train_data: Files = None,
    dev_data: Files = None,
    test_data: Files = None,
    init_model_path: str | os.PathLike[str] | None = None,
    load_missing_parameter_strategy: str = "fail",
    seed: int = 1,
    threads: int | None = None,
    memory_budget: Size = None,
) -> Model:
    """A model from a Python or TOML config, with its data. The arguments are the flags of `rgm train`."""
    start = None if init_model_path is None else Path(init_model_path)
    job = load_config(
        path,
        config_args,
        overrides=overrides,
        train_data=train_data,
        dev_data=dev_data,
        test_data=test_data,
        encoding=checkpoint.load_job(start).encoding if start and checkpoint.has_model(start) else None,
    )
    job, missing = checkpoint.with_stored_forms(job, start), load_missing_parameter_strategy
    Options(load_missing_parameter_strategy=missing)  # which checks it
    parameters = checkpoint.load_parameters(start, job.graph, missing, seed, job.initial_values) if start else None
    return Model(job, parameters, seed=seed, threads=threads, memory_budget=memory_budget)
