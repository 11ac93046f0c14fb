"""The flags that name a model, and opening the model that they name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rgm.cli.flags.common import lookup_tables
from rgm.cli.flags.parsing import PATH, option_group
from rgm.errors import UsageError

if TYPE_CHECKING:
    from rgm.model import Model


@dataclass(frozen=True)
class ModelFlags:
    """The values of the flags that name a model: its config, its checkpoint or both, and the tables that it reads."""

    config: Path | None = None
    config_args: str = ""
    overrides: tuple[str, ...] = ()
    init_model_path: Path | None = None
    load_missing_parameter_strategy: str = "fail"
    events: tuple[str, ...] = ()
    join: tuple[str, ...] = ()

    def open(self, **arguments: Any) -> Model:
        """Open the model. The `arguments` go to `open_model`."""
        from rgm.layers.config.constructors import open_model
        from rgm.readers.corpus_reader import Related
        from rgm.spec.options import Start

        start = Start(self.init_model_path, self.load_missing_parameter_strategy)
        arguments["related"] = Related(self.events or None, lookup_tables(self.join))
        try:
            return open_model(self.config, self.config_args, self.overrides, start, **arguments)
        except UsageError as error:
            raise click.UsageError(str(error)) from None


_model_options = option_group(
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
    """Add the flags that name a model to a command, which receives them as one `ModelFlags` argument, `model`."""

    @wraps(function)
    def gathered(**flags: Any) -> Any:
        model = ModelFlags(**{each.name: flags.pop(each.name) for each in fields(ModelFlags) if each.name in flags})
        return function(model=model, **flags)

    return _model_options(gathered)
