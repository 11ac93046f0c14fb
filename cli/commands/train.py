"""`rgm train`, which also runs the original trainer's other jobs."""

from typing import Any

import click

from rgm.cli import jobs
from rgm.cli.flags import train_and_test
from rgm.cli.flags.common import (
    data_options,
    memory_option,
    print_options,
    related_options,
    seed_option,
    threads_option,
)
from rgm.cli.flags.model import model_options
from rgm.cli.flags.parsing import command


@command
@model_options
@related_options
@data_options
@click.option("--job", type=click.Choice(jobs.JOBS), default="train", help="What to do. By default, train.")
@train_and_test.passes
@train_and_test.training(hidden=False)
@seed_option
@threads_option
@memory_option
@train_and_test.profile
@print_options
@train_and_test.testing
@train_and_test.original
def train(job: str, **flags: Any) -> None:
    """Train a model.

    \b
      rgm train --config tagger.toml --save_dir model
      rgm train --config tagger.toml --save_dir model --resume
      rgm train --config config.py --job=checkgrad
    """
    jobs.run(job, flags, log=jobs.original_log_stream())
