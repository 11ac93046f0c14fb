"""From the flags that name a model to its job, its parameters and its data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rgm.readers.source import Source
    from rgm.runtime.parameters import Parameters
    from rgm.spec.job import Job


@dataclass(frozen=True)
class ModelFlags:
    """A config says what the model is, and a checkpoint what it has learnt. One of ours says both."""

    config: Path | None = None
    config_args: str = ""
    overrides: tuple[str, ...] = ()
    init_model_path: Path | None = None
    load_missing_parameter_strategy: str = "fail"

    def job(
        self,
        *,
        train_data: Sequence[str] = (),
        dev_data: Sequence[str] = (),
        test_data: Sequence[str] = (),
        training: bool = False,
    ) -> Job:
        """A checkpoint's vocabularies are kept, since its parameters mean nothing under others."""
        stored = self._stored_job()
        if self.config is not None:
            from rgm.checkpoint import with_stored_forms
            from rgm.layers.config.loading import load_config

            job = load_config(
                self.config,
                self.config_args,
                overrides=self.overrides,
                train_data=train_data or None,
                dev_data=dev_data or None,
                test_data=test_data or None,
                encoding=stored.encoding if stored else None,
                training=training,
            )
            return with_stored_forms(job, self.init_model_path)
        assert stored is not None
        stored = _restated(stored, self.overrides) if self.overrides else stored
        if training and stored.encoding is None:
            raise click.UsageError("this model's data comes from a provider, so training it needs --config too.")
        return replace(
            stored,
            train=_training_data(stored, train_data) if train_data else None,
            dev=open_data(stored, dev_data) if dev_data else None,
            test=open_data(stored, test_data) if test_data else None,
        )

    def parameters(self, job: Job, seed: int | None = None) -> Parameters:
        """Those of --init_model_path, or else the ones that training would start from."""
        from rgm import checkpoint

        seed = 1 if seed is None else seed
        if self.init_model_path is not None:
            return checkpoint.load_parameters(
                self.init_model_path, job.graph, self.load_missing_parameter_strategy, seed, job.initial_values
            )
        return checkpoint.new_parameters(job, seed)

    def _stored_job(self) -> Job | None:
        path = self.init_model_path
        if self.config is None and path is None:
            raise click.UsageError("name a model with --config or --init_model_path.")
        if self.config is None and self.config_args:
            raise click.UsageError("--config_args changes a config: add --config.")
        if path is None:
            return None

        from rgm import checkpoint

        return checkpoint.load_job(path) if self.config is None or checkpoint.has_model(path) else None


def _restated(job: Job, overrides: Sequence[str]) -> Job:
    """A checkpoint's model is settled, but new files may be laid out in another way."""
    from rgm.layers.config.toml_file import parse_override
    from rgm.readers import Format

    if (encoding := job.encoding) is None:
        raise click.UsageError("--set changes a config: add --config.")
    layout, fields = encoding.format.to_json(), dict(encoding.fields)
    for override in overrides:
        keys, value = parse_override(override)
        match list(keys):
            case ["data", key] if key not in ("train", "dev", "test", "held_out"):
                layout["kind" if key == "format" else key] = value
            case ["inputs" | "targets", name, "column"]:
                fields[name] = replace(encoding.field(name), column=value or ())
            case _:
                raise click.UsageError(f"--set {override} changes a config: add --config.")
    format = Format.from_json({key: value for key, value in layout.items() if value != ""})
    return replace(job, encoding=encoding.restated(format, list(fields.values())))


def _training_data(job: Job, paths: Sequence[str]) -> Source:
    return job.encoding.open_training(paths)[0] if job.encoding else open_data(job, paths)


def open_data(job: Job, paths: Sequence[str], *, fields: Collection[str] | None = None) -> Source:
    """Files as the model reads them, for these fields at least. A provider's model reads JSON Lines of ids."""
    wanted = job.graph.inputs if fields is None else fields
    if job.encoding is None:
        from rgm.readers.id_lines import IdLines

        return IdLines(paths, {name: kind for name, kind in job.graph.inputs.items() if name in wanted})
    features = {name for name, field in job.encoding.fields.items() if not field.target}
    return job.encoding.open(paths, targets=not features.issuperset(wanted))
