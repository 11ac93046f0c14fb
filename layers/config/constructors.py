"""The functions that make a `Model`: from a function, a config, a checkpoint, or a config and a checkpoint."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgm import checkpoint
from rgm.checkpoint.folders import has_model
from rgm.checkpoint.weights import with_stored_forms
from rgm.errors import UsageError
from rgm.inference.inputs import TableData, open_source
from rgm.layers.base.layer import Layer
from rgm.layers.config.loading import load_config, load_function
from rgm.layers.config.toml_file import Overrides, parse_override, written_overrides
from rgm.model import Model, Size
from rgm.ragged import InputType
from rgm.readers import Field, Format
from rgm.readers.corpus_reader import Related
from rgm.readers.table_inputs import Tables, listed
from rgm.spec.job import Job
from rgm.spec.options import Conditions, Start
from rgm.spec.settings import Settings
from rgm.training.growing import grown


def build(
    define: Callable[[], Layer | Sequence[Layer] | None],
    inputs: Mapping[str, InputType] | None = None,
    *,
    seed: int | None = None,
    threads: int | None = None,
    memory_budget: Size = None,
) -> Model:
    """Make a model from a function that calls layer functions, as a config does.

    Args:
        define: The function. It may return the model's costs and outputs.
        inputs: What each data layer holds, by name. Leave it out if the function calls `read_data`.
        seed: Draws the parameters, orders the training data and drives dropout. By default 1.
        threads: The number of threads. By default, the cores that this process may use.
        memory_budget: A bound on activations and their gradients, in bytes or as in '2G'. It changes no result.

    Example:
        def classifier():
            state = layers.simple_gru(layers.embedding_layer(layers.data_layer("words", 1000), 32), 32)
            chances = layers.fc_layer(layers.last_seq(state), 2, layers.SoftmaxActivation())
            return layers.classification_cost(chances, layers.data_layer("label", 2))

        model = rgm.build(classifier, {"words": rgm.InputType("ids", 1000, 1), "label": rgm.InputType("ids", 2)})
    """
    return Model(load_function(define, inputs), seed=seed, threads=threads, memory_budget=memory_budget).ready()


def from_config(
    path: str | os.PathLike[str],
    config_args: str = "",
    *,
    overrides: Overrides = (),
    train_data: Tables = None,
    dev_data: Tables = None,
    test_data: Tables = None,
    init_model_path: str | os.PathLike[str] | None = None,
    load_missing_parameter_strategy: str = "fail",
    seed: int | None = None,
    threads: int | None = None,
    memory_budget: Size = None,
    events: Tables = None,
    join: Tables = None,
    grow: bool = False,
) -> Model:
    """Make a model from a TOML or Python config, with its data. A Python config is code, and runs as you.

    Args:
        path: The config file.
        config_args: Values for `get_config_arg` in a Python config, as in 'size=64,depth=2'.
        overrides: Values that replace the config's, as in {'training.batch_size': 8} or ['training.batch_size=8'].
        train_data: A file or a data frame, or several, in place of the config's training data.
        dev_data: The same for the dev data.
        test_data: The same for the test data.
        init_model_path: A checkpoint, a run's folder or the original trainer's files, to take the parameters from.
        load_missing_parameter_strategy: What becomes of a parameter that those lack: 'fail', 'rand' or 'zero'.
        seed: Draws the parameters, orders the training data and drives dropout. By default 1.
        threads: The number of threads. By default, the cores that this process may use.
        memory_budget: A bound on activations and their gradients, in bytes or as in '2G'. It changes no result.
        events: The event table, where the data has a row for each sample.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
        grow: Whether to add the training data's new words, items and labels to the checkpoint's vocabularies.
    """
    start = Start(None if init_model_path is None else Path(init_model_path), load_missing_parameter_strategy)
    return open_model(
        Path(path),
        config_args,
        overrides,
        start,
        train_data,
        dev_data,
        test_data,
        training=True,
        related=Related(events, join),
        grow=grow,
        seed=seed,
        threads=threads,
        memory_budget=memory_budget,
    ).ready()


def load(
    path: str | os.PathLike[str],
    *,
    overrides: Overrides = (),
    train_data: Tables = None,
    dev_data: Tables = None,
    test_data: Tables = None,
    seed: int | None = None,
    threads: int | None = None,
    memory_budget: Size = None,
    events: Tables = None,
    join: Tables = None,
    grow: bool = False,
) -> Model:
    """Open a saved model. No code is run.

    Args:
        path: A checkpoint, or a run's folder, which stands for its best checkpoint or else its newest.
        overrides: How new files differ from the training data in layout, as in {'data.delimiter': ';'}.
        train_data: A file or a data frame, or several, to go on training with.
        dev_data: The same for the dev data.
        test_data: The same for the test data.
        seed: Orders the training data, and drives dropout and sampling. By default 1.
        threads: The number of threads. By default, the cores that this process may use.
        memory_budget: A bound on activations and their gradients, in bytes or as in '2G'. It changes no result.
        events: The event table, where the data has a row for each sample.
        join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
        grow: Whether to add the training data's new words, items and labels to the checkpoint's vocabularies.
    """
    return open_model(
        config=None,
        config_args="",
        overrides=overrides,
        start=Start(Path(path)),
        train_data=train_data,
        dev_data=dev_data,
        test_data=test_data,
        training=train_data is not None,
        related=Related(events, join),
        grow=grow,
        seed=seed,
        threads=threads,
        memory_budget=memory_budget,
    ).ready()


def open_model(
    config: Path | None,
    config_args: str,
    overrides: Overrides,
    start: Start,
    train_data: Tables = None,
    dev_data: Tables = None,
    test_data: Tables = None,
    *,
    training: bool = False,
    related: Related | None = None,
    grow: bool = False,
    **conditions: Any,
) -> Model:
    """Make a model from a config, a checkpoint or both. `from_config`, `load` and every command call this.

    A checkpoint's vocabularies are always kept, since its parameters mean nothing under others.

    Args:
        config: The config file, or None for the model that the checkpoint holds.
        config_args: As for `from_config`.
        overrides: As for `from_config`, or without a config as for `load`.
        start: Where the parameters come from.
        train_data: Files that replace the config's training data.
        dev_data: The same for the dev data.
        test_data: The same for the test data.
        training: Whether the model is to be trained. If not, a config's training data is not read.
        related: Tables that replace the config's events and lookup tables.
        grow: As for `from_config`.
        **conditions: The other arguments of `Model`, such as `seed` and `threads`.
    """
    if config_args and config is None:
        raise UsageError("--config_args changes a config: add --config.")
    overrides = written_overrides(overrides)
    saved = checkpoint.load_job(start.path) if start.path and (config is None or has_model(start.path)) else None
    if config is not None:
        encoding, priors = (saved.encoding, saved.priors) if saved else (None, {})
        job = load_config(
            config,
            config_args,
            overrides=overrides,
            train_data=train_data,
            dev_data=dev_data,
            test_data=test_data,
            encoding=encoding,
            training=training,
            related=related,
            grow=grow,
        )
        job = with_stored_forms(replace(job, priors=priors), start.path)
    elif saved is None:
        raise UsageError("name a model with --config or --init_model_path.")
    else:
        job = _with_layout(saved, overrides) if overrides else saved
        job = _with_data(replace(job, related=related or Related()), train_data, dev_data, test_data, training, grow)
    if not grow:
        return Model(job, start=start, **conditions)
    if not (start.path and saved and saved.encoding and job.encoding):
        raise UsageError("--grow extends a checkpoint's vocabularies. Name one that has them with --init_model_path.")
    larger, values = grown(saved, start.path, job.encoding)
    job = replace(job, graph=job.graph if config else larger.graph, priors=larger.priors)
    seed = Conditions(conditions.get("seed")).chosen_seed
    parameters = checkpoint.load_parameters(start.path, job.graph, start.missing, seed, job.initial_values, values)
    return Model(job, parameters, start=start, **conditions)


def _with_data(job: Job, train_data: Tables, dev_data: Tables, test_data: Tables, training: bool, grow: bool) -> Job:
    """A checkpoint's job with some data. With `grow`, its encoding takes in the new words of the training data."""
    if training and job.encoding is None:
        raise UsageError("this model's data comes from a provider, so training it needs --config too.")
    if job.related and job.encoding is None:
        raise UsageError("this model's data comes from a provider, so it has no use for --events or --join.")
    if job.encoding and (tables := listed(train_data, "training data")):
        encoding, train, _ = job.encoding.continued(tables, job.related, grow=grow)
        job = replace(job, encoding=encoding, train=train)
    elif grow:
        raise UsageError("--grow adds what is new in the training data: name that with --train_data.")
    dev, test = (
        open_source(job, TableData(tables), job.graph.inputs) if tables else None
        for tables in (listed(dev_data, "dev data"), listed(test_data, "test data"))
    )
    return replace(_without_stopping(job) if job.train and not dev else job, dev=dev, test=test)


def _without_stopping(job: Job) -> Job:
    """A checkpoint's job that has no dev data. Its rules for stopping were about dev data that it does not store."""
    settings = job.settings
    if not settings.early_stopping and settings.monitor in ("cost", "auto"):
        return job
    logging.getLogger("rgm").info("There is no dev data, so every pass is run and the last is kept.")
    return replace(job, settings=replace(settings, early_stopping=Settings.early_stopping, monitor=Settings.monitor))


def _with_layout(job: Job, overrides: Sequence[str]) -> Job:
    """A checkpoint's job, reading files that are laid out as the overrides say. The model cannot change."""
    if (encoding := job.encoding) is None:
        raise UsageError("--set changes a config: add --config.")
    layout, fields = encoding.format.to_json(), dict(encoding.fields)
    for override in overrides:
        keys, value = parse_override(override)
        match list(keys):
            case ["data", key] if key not in ("train", "dev", "test", "held_out", "events", "join"):
                layout["kind" if key == "format" else key] = value
            case ["inputs" | "targets", name, "column" | "missing" | "optional" as key]:
                stated = fields[encoding.field(name).name].to_json() | {key: value}
                fields[name] = Field.from_json({key: value for key, value in stated.items() if value != ""})
            case _:
                raise UsageError(f"--set {override} changes a config: add --config.")
    format = Format.from_json({key: value for key, value in layout.items() if value != ""})
    return replace(job, encoding=encoding.restated(format, list(fields.values())))
