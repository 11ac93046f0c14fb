"""`rgm train`, which also runs the original trainer's other jobs."""

from __future__ import annotations

from typing import Any

import click

from rgm.cli import job_options, jobs
from rgm.cli.flags import command
from rgm.cli.options import data_options, memory_option, model_options, print_options, seed_option, threads_option


@command
@model_options
@data_options
@click.option("--job", type=click.Choice(list(jobs.JOBS)), default="train", help="What to do. By default, train.")
@job_options.passes
@job_options.training(hidden=False)
@seed_option
@threads_option
@memory_option
@job_options.profile
@print_options
@job_options.testing
@job_options.original
def train(job: str, **flags: Any) -> None:
    """Train a model.

    \b
      rgm train --config tagger.toml --save_dir model
      rgm train --config tagger.toml --save_dir model --resume
      rgm train --config config.py --job=checkgrad
    """
    jobs.run(job, flags, log=jobs.original_log_stream())
