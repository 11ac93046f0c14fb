"""The flags of `rgm train` and `rgm test`. Each command takes the other's, since scripts pass one set to both."""

from functools import partial
from typing import Any

import click

from rgm.cli.flags.parsing import COUNT, PATH, POSITIVE, Decorator, at_least, option_group, switch

passes = option_group(
    click.option("--save_dir", type=PATH, metavar="DIR", help="The folder of this run's checkpoints."),
    click.option(
        "--num_passes", type=COUNT, metavar="N", help="Passes over the data. By default, the config's or 100."
    ),
)

profile = switch("--profile", help="At the end, show where the time went, by layer and kernel.")

testing = option_group(
    switch("--json", "as_json", help="Write the test's scores as JSON."),
    click.option(
        "--test_pass",
        type=at_least(-1),
        default=-1,
        metavar="N",
        help="Test the checkpoints in --save_dir from pass N up to --num_passes.",
    ),
    click.option("--model_list", type=PATH, metavar="FILE", help="Test the checkpoints that it names, one a line."),
    click.option("--predict_output_dir", type=PATH, metavar="DIR", help="Write the test's outputs to DIR/rank-00000."),
)


def training(*, hidden: bool) -> Decorator:
    """The flags that only training reads. `rgm test` takes them `hidden`, and warns of any that it is given."""
    count = partial(click.option, type=COUNT, default=0, metavar="N", hidden=hidden)
    return option_group(
        count("--saving_period", type=POSITIVE, default=1, help="Save every N passes, and after the last."),
        count("--saving_period_by_batches", help="Also save every N batches."),
        count("--keep_last", type=POSITIVE, default=None, help="Keep only the last N checkpoints, and the best."),
        switch("--save_only_one", hidden=hidden, help="The same as --keep_last=1."),
        switch("--resume", hidden=hidden, help="Continue from the newest checkpoint in --save_dir, if there is one."),
        switch("--overwrite", hidden=hidden, help="Replace an earlier run's checkpoints in --save_dir."),
        switch("--grow", hidden=hidden, help="Add the data's new words, items and labels to --init_model_path."),
        count("--start_pass", help="Start from the parameters of pass N - 1 in --save_dir."),
        count("--truncate", type=POSITIVE, default=None, help="Stop the gradients of memories every N steps."),
        click.option(
            "--precision",
            type=click.Choice(["float32", "bfloat16"]),
            hidden=hidden,
            help="That of the matrix products in training. By default, the config's or float32.",
        ),
        count("--test_period", help="Also test every N batches. With --job=time, the batches to time."),
        count("--log_period", default=100, help="Write a log line every N batches. By default, 100."),
        count("--show_parameter_stats_period", help="Show the sizes of parameters and gradients every N batches."),
    )


hidden_training_data = option_group(
    click.option("--train_data", multiple=True, hidden=True), click.option("--dev_data", multiple=True, hidden=True)
)


def _refuse_gpu(context: click.Context, option: click.Parameter, use_gpu: bool) -> None:
    if use_gpu:
        raise click.ClickException("--use_gpu=true: rgm runs on the CPU only. Pass --use_gpu=false, or leave it out.")


def _refuse_servers(context: click.Context, option: click.Parameter, local: bool) -> None:
    if not local:
        raise click.ClickException("--local=false: rgm has no parameter servers. Leave the flag out.")


# The original trainer's flags for logging, devices and its data pool. No result depends on them.
_IGNORED: dict[str, Any] = {"expose_value": False, "hidden": True}
original = option_group(
    switch("--use_gpu", callback=_refuse_gpu, **_IGNORED),
    switch("--local", default=True, callback=_refuse_servers, **_IGNORED),
    switch("--parallel_nn", **_IGNORED),
    switch("--test_all_data_in_one_period", **_IGNORED),
    click.option("--dot_period", type=int, **_IGNORED),
    click.option("--average_test_period", type=int, **_IGNORED),
)
