"""`rgm predict --state`: its flags, and feeding new events to the streams in a state file."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rgm.cli.flags.parsing import PATH, given_among, option_group
from rgm.cli.terminal import note
from rgm.distributed.sharing import current_ranks

if TYPE_CHECKING:
    from rgm.model import Model

_NEED_STATE = ("late", "forget")
_NOT_WITH_STATE = ("batch_size", "print_layers", "print_gradients", "print_format")


@dataclass(frozen=True)
class StateFlags:
    """The values of --state, --late and --forget."""

    path: Path | None
    late: str
    forget: tuple[str, ...]

    def check(self) -> None:
        """Refuse flags that would have no effect, or cannot work."""
        if self.path is None:
            if unused := given_among(_NEED_STATE):
                raise click.UsageError(f"{unused[0]} needs --state.")
            return
        if unused := given_among(_NOT_WITH_STATE):
            raise click.UsageError(f"{unused[0]} cannot be combined with --state.")
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise click.UsageError(f"--state names a file in a folder that exists, and '{self.path}' is none.")
        if current_ranks().size > 1:
            raise click.UsageError("--state is for one process: run it without mpiexec.")

    def run(
        self, model: Model, inputs: Sequence[str], output: Path | None, layers: Sequence[str], top: int | None
    ) -> None:
        """Forget, feed, write the predictions, and only then save. So a job that fails can simply be run again."""
        from rgm.checkpoint.files import locked
        from rgm.inference.inputs import TableData
        from rgm.inference.json_lines import json_lines

        assert self.path is not None
        if output and output.resolve() == self.path.resolve():
            raise click.UsageError("--output and --state name the same file.")
        if output and self.forget and not inputs:
            raise click.UsageError("--forget alone predicts nothing, so --output needs --input.")
        with locked(Path(f"{self.path}.lock"), self.path, "--state"):
            existed = self.path.exists()
            live = model.live(layers, top=top, state=self.path if existed or self.forget else None, late=self.late)
            if self.forget:
                note(f"Forgot {live.forget(self.forget):,} of the {len(set(self.forget)):,} ids that --forget names.")
            before, data = len(live), TableData(inputs or "-")
            if output:
                live.feed_to_file(data, output)
                note(f"Wrote {output}.")
            elif inputs or not self.forget:
                sys.stdout.buffer.write(json_lines(live.feed(data)))
                sys.stdout.buffer.flush()
            live.save(self.path)
        counts = f"Ids: {len(live):,}, of which new: {len(live) - before:,}."
        note(f"{'Updated' if existed else 'Started'} {self.path}. {counts}")


_state_options = option_group(
    click.option(
        "--state",
        type=PATH,
        metavar="FILE",
        help="Add the input's events to each id's state in this file, and predict as of now. It is made if need be.",
    ),
    click.option(
        "--late",
        type=click.Choice(["refuse", "skip"]),
        default="refuse",
        help="With --state: refuse an input that has events older than their id's last, or skip all that are no later.",
    ),
    click.option("--forget", multiple=True, metavar="ID", help="With --state: first drop this id. May be repeated."),
)


def state_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of a state file to a command, which receives them as one `StateFlags` argument, `state`."""

    @wraps(function)
    def gathered(state: Path | None, late: str, forget: tuple[str, ...], **flags: Any) -> Any:
        return function(state=StateFlags(state, late, forget), **flags)

    return _state_options(gathered)
