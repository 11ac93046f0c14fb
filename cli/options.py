"""Flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from rgm.cli.flags import together
from rgm.cli.opening import ModelFlags
from rgm.errors import ConfigError


class OptionalPath(click.Path):
    """Scripts write `--init_model_path=$UNSET` to mean none."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(value, param, ctx) if value != "" else None


def at_least(least: int) -> Callable[[str | int], int]:
    """A type of whole numbers. click's own IntRange would add its bounds to every line of the help."""

    def whole_number(text: str | int) -> int:
        with suppress(ValueError):
            if least <= int(text) < 2**63:
                return int(text)
        raise click.BadParameter(f"expected a whole number of {least} or more, not {text!r}.")

    return whole_number


PATH = OptionalPath(path_type=Path)
POSITIVE = at_least(1)
COUNT = at_least(0)

_model_options = together(
    click.option("--config", type=PATH, metavar="FILE", help="The model, as a .toml or .py file."),
    click.option("--config_args", default="", metavar="K=V,...", help="Values for get_config_arg in a Python config."),
    click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Replace a value of the config. May be repeated."
    ),
    click.option(
        "--init_model_path",
        type=PATH,
        metavar="DIR",
        help="A checkpoint, a save folder (its best checkpoint, or else its newest) or the original's parameter files.",
    ),
    click.option(
        "--load_missing_parameter_strategy",
        type=click.Choice(["fail", "rand", "zero"]),
        default="fail",
        help="What becomes of a parameter that --init_model_path lacks.",
    ),
)


def model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The flags that name a model, passed on as one argument, `model`."""

    @wraps(function)
    def gathered(**flags: Any) -> Any:
        model = ModelFlags(**{each.name: flags.pop(each.name) for each in fields(ModelFlags)})
        return function(model=model, **flags)

    return _model_options(gathered)


train_data_option = click.option("--train_data", multiple=True, metavar="FILE", help="Data to train on.")
dev_data_option = click.option("--dev_data", multiple=True, metavar="FILE", help="Data that chooses the best pass.")
test_data_option = click.option("--test_data", multiple=True, metavar="FILE", help="Data to test on.")
data_options = together(train_data_option, dev_data_option, test_data_option)

threads_option = click.option(
    "--trainer_count", "threads", type=POSITIVE, metavar="N", help="Threads. By default, the cores that we may use."
)
seed_option = click.option("--seed", type=COUNT, metavar="N", help="The seed of all random numbers. By default, 1.")


def _bytes(text: str) -> int:
    from rgm.runtime.resources import parse_size

    try:
        return parse_size(text)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


memory_option = click.option(
    "--memory_budget",
    type=_bytes,
    metavar="SIZE",
    help="A bound on activations and their gradients, such as 256MB. It changes no result.",
)

print_options = together(
    click.option("--print", "print_layers", multiple=True, metavar="LAYER", help="Show a layer's values."),
    click.option("--print_grad", "print_gradients", multiple=True, metavar="LAYER", help="Show a layer's gradient."),
    click.option(
        "--print_format",
        type=click.Choice(["people", "frames"]),
        default="people",
        help="Print sample by sample, or in sorted frames as the original did.",
    ),
)
