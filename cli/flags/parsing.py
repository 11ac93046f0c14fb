"""Parsing flags as the original trainer's gflags did, and the types of their values."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
BOOLEAN_WORDS = {"true", "false", "yes", "no", "t", "f", "y", "n", "1", "0"}
# What users of other trainers type, and the flags of ours that may do it.
SUGGESTIONS = {
    **dict.fromkeys(("model", "checkpoint"), ("--init_model_path",)),
    **dict.fromkeys(("epochs", "epoch"), ("--num_passes",)),
    **dict.fromkeys(("threads", "thread"), ("--trainer_count",)),
    **dict.fromkeys(("data", "input"), ("--input", "--train_data", "--test_data")),
    **dict.fromkeys(("lr", "learning_rate"), ("--set training.learning_rate=N",)),
    "batch_size": ("--set training.batch_size=N",),
}


class Switch(click.Option):
    """A boolean flag: `--name`, `--name=false`, `--name 0` or `--noname`."""


class Command(click.Command):
    """A command for which `--save_dir`, `--save-dir` and `-save_dir` are one flag."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(self._normalised(list(args))))
        except click.NoSuchOption as error:
            ours = {name for each in self.params if not getattr(each, "hidden", False) for name in each.opts}
            for meant in SUGGESTIONS.get(error.option_name.lstrip("-").replace("-", "_"), ()):
                if meant.split()[0] in ours:
                    raise click.UsageError(f"{error.message} Did you mean '{meant}'?", ctx) from None
            raise

    def _normalised(self, words: list[str]) -> Iterator[str]:
        """The arguments, with each flag in the one spelling that click knows."""
        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        while words and words[0] != "--":
            word = words.pop(0)
            name, equals, value = word.partition("=")
            flag = name if name in options else "--" + name.lstrip("-").replace("-", "_")
            option = options.get(flag)
            opposite = "--" + flag.removeprefix("--no").lstrip("_")
            if not word.startswith("-"):
                yield word
            elif option is None:
                yield f"{opposite}=false" if isinstance(options.get(opposite), Switch) and not equals else word
            elif equals or option.is_flag:
                yield flag + equals + value
            elif isinstance(option, Switch):
                yield f"{flag}={words.pop(0) if words and words[0].lower() in BOOLEAN_WORDS else 'true'}"
            else:
                yield flag
                yield from words[: option.nargs]
                del words[: option.nargs]
        yield from words


def command(function: Callable[..., Any]) -> click.Command:
    """Make a `Command` of a function."""
    return click.command(cls=Command)(function)


def switch(*names: str, default: bool = False, **settings: Any) -> Decorator:
    """Declare a `Switch`, as `click.option` declares an option."""
    return click.option(*names, cls=Switch, type=bool, default=default, is_flag=False, metavar="", **settings)


def option_group(*decorators: Decorator) -> Decorator:
    """Combine options into one decorator. The help lists them in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def given_flags() -> dict[str, str]:
    """The flags that the running command was given, by the name of their argument."""
    context = click.get_current_context()
    return {
        each.name: each.opts[0]
        for each in context.command.params
        if each.name and context.get_parameter_source(each.name) is ParameterSource.COMMANDLINE
    }


def given_among(names: Collection[str]) -> list[str]:
    """The flags that the running command was given for any of these arguments, in the order of its help."""
    return [flag for name, flag in given_flags().items() if name in names]


class OptionalPath(click.Path):
    """A path that is None when empty, since scripts write `--init_model_path=$UNSET`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(value, param, ctx) if value != "" else None


def at_least(least: int) -> Callable[[str | int], int]:
    """The type of whole numbers from `least` up. click's `IntRange` would add its bounds to the help."""

    def whole_number(text: str | int) -> int:
        with suppress(ValueError):
            if least <= int(text) < 2**63:
                return int(text)
        raise click.BadParameter(f"expected a whole number of {least} or more, not {text!r}.")

    return whole_number


PATH = OptionalPath(path_type=Path)
POSITIVE = at_least(1)
COUNT = at_least(0)
