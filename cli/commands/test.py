"""`rgm test`."""

import sys
from typing import Any

from rgm.cli import jobs
from rgm.cli.flags import train_and_test
from rgm.cli.flags.common import (
    memory_option,
    print_options,
    related_options,
    seed_option,
    test_data_option,
    threads_option,
)
from rgm.cli.flags.model import model_options
from rgm.cli.flags.parsing import command


@command
@model_options
@related_options
@test_data_option
@train_and_test.testing
@train_and_test.passes
@seed_option
@threads_option
@memory_option
@train_and_test.profile
@print_options
@train_and_test.hidden_training_data
@train_and_test.original
@train_and_test.training(hidden=True)
def test(**flags: Any) -> None:
    """Measure a trained model on labelled data.

    \b
      rgm test --init_model_path model --test_data test.csv
      rgm test --init_model_path model --test_data test.csv --json
      rgm test --config config.py --init_model_path output/pass-00009
    """
    jobs.run("test", flags, log=sys.stdout)
