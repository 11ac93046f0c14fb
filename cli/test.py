"""`rgm test`."""

from __future__ import annotations

import sys
from typing import Any

from rgm.cli import job_options, jobs
from rgm.cli.flags import command
from rgm.cli.options import memory_option, model_options, print_options, seed_option, test_data_option, threads_option


@command
@model_options
@test_data_option
@job_options.testing
@job_options.passes
@seed_option
@threads_option
@memory_option
@job_options.profile
@print_options
@job_options.training_data_unlisted
@job_options.original
@job_options.training(hidden=True)
def test(**flags: Any) -> None:
    """Measure a trained model on labelled data.

    \b
      rgm test --init_model_path model --test_data test.csv
      rgm test --init_model_path model --test_data test.csv --json
      rgm test --config config.py --init_model_path output/pass-00009
    """
    jobs.run("test", flags, log=sys.stdout)
