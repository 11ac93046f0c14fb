"""The `rgm` program: flags and formatting over `rgm.Model`."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import click

from rgm.cli.failures import reported_errors
from rgm.cli.mpi import joined_ranks
from rgm.cli.terminal import library_log, standard_streams
from rgm.errors import suggest
from rgm.version import __version__

# In the order of use. Each is the function of that name in commands/NAME.py.
COMMANDS = {
    "example": "Copy an example into a folder, and run it.",
    "init": "Look at a data file, and write a config for it.",
    "train": "Train a model.",
    "test": "Measure a trained model on labelled data.",
    "predict": "Write a model's predictions, as JSON Lines or as a table.",
    "explain": "Say what moved a prediction, or which fields matter.",
    "inspect": "Show a model's layers, its data, and how it is run.",
    "plot": "Draw learning curves, a classifier's scores, or a layer's values.",
    "quantize": "Make a model smaller and faster, with weights of 8 or 4 bits.",
    "export": "Write a model in another format, such as ONNX.",
}
_WORDS = "rgm.words"


class LazyGroup(click.Group):
    """A group that imports a command's file only when it is named, so that `rgm --help` answers at once."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"there is no command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        command: click.Command = getattr(import_module(f"rgm.cli.commands.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, *arguments: Any, **options: Any) -> Any:
        with standard_streams():
            return super().main(*arguments, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = [word for word in args if word != "--"]
        with reported_errors() if args else nullcontext():  # --help writes here; with no arguments, click explains
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with joined_ranks(ctx, ctx.meta[_WORDS]), reported_errors(), library_log():
            return super().invoke(ctx)


@click.group("rgm", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="rgm %(version)s")
def main() -> None:
    """Train recurrent networks over nested sequences, without padding.

    \b
    From a file to predictions:
      rgm init reviews.jsonl --label stars
      rgm train --config reviews.toml --save_dir model
      rgm predict --init_model_path model --input new.jsonl
    """
