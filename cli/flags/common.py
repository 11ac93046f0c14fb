"""The flags for data, threads, memory, the seed and printing, which several commands share."""

import os
from collections.abc import Sequence

import click

from rgm.cli.flags.parsing import COUNT, POSITIVE, option_group
from rgm.errors import ConfigError

test_data_option = click.option("--test_data", multiple=True, metavar="FILE", help="Data to test on.")
data_options = option_group(
    click.option("--train_data", multiple=True, metavar="FILE", help="Data to train on."),
    click.option("--dev_data", multiple=True, metavar="FILE", help="Data that chooses the best pass."),
    test_data_option,
)

threads_option = click.option(
    "--trainer_count", "threads", type=POSITIVE, metavar="N", help="Threads. By default, the cores that we may use."
)
seed_option = click.option("--seed", type=COUNT, metavar="N", help="The seed of all random numbers. By default, 1.")


def _size_in_bytes(text: str) -> int:
    from rgm.runtime.resources import parse_size

    try:
        return parse_size(text)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


memory_option = click.option(
    "--memory_budget",
    type=_size_in_bytes,
    metavar="SIZE",
    help="A bound on activations and their gradients, such as 256MB. It changes no result.",
)

print_options = option_group(
    click.option("--print", "print_layers", multiple=True, metavar="LAYER", help="Show a layer's values."),
    click.option("--print_grad", "print_gradients", multiple=True, metavar="LAYER", help="Show a layer's gradient."),
    click.option(
        "--print_format",
        type=click.Choice(["people", "frames"]),
        default="people",
        help="Print sample by sample, or in sorted frames as the original did.",
    ),
)

related_options = option_group(
    click.option(
        "--events", multiple=True, metavar="FILE", help="The events, where the data has a row for each sample."
    ),
    click.option("--join", multiple=True, metavar="[COLUMN=]FILE", help="A lookup table, whose columns are added."),
)


def lookup_tables(values: Sequence[str]) -> dict[str, list[str]] | None:
    """The files of --join by the column that each names, which is '' where it is left to be found."""
    tables: dict[str, list[str]] = {}
    for value in values:
        column, _, file = ("", "", value) if "=" not in value or os.path.exists(value) else value.partition("=")
        tables.setdefault(column, []).append(file)
    return tables or None
