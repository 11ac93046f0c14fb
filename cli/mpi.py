"""Running a command under `mpiexec` or `srun`: only the first rank prints, and all ranks exit together."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

import click

from rgm.cli.terminal import note
from rgm.distributed import launch
from rgm.distributed.sharing import current_ranks, end_job_unless_all_failed, joined, require_same_step
from rgm.distributed.standard_input import shared_input
from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

MPI_COMMANDS = ("train", "test", "predict")


@contextmanager
def joined_ranks(context: click.Context, words: Sequence[str]) -> Iterator[None]:
    """Join the launcher's ranks, if there is a launcher, for as long as the command line `words` runs.

    Help, and a command that cannot share its work, need no MPI: the first rank runs them, and the others exit.
    """
    found = launch.detect()
    is_shared = bool(words) and words[0] in MPI_COMMANDS and set(words).isdisjoint(context.help_option_names)
    if found is None or not is_shared:
        if found and found.rank:
            context.exit()
        yield
        return
    with ExitStack() as stack:
        try:
            ranks = stack.enter_context(joined(_fail))
        except ConfigError as error:
            raise click.ClickException(str(error)) from None
        if not ranks.is_first:
            nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield


def require_same_command(command: str) -> None:
    """Refuse to go on unless every rank runs this command."""
    require_same_step(current_ranks(), command)


def _fail(ranks: MpiCommunicator, error: BaseException) -> None:
    """Report an error once, as a single process would, and exit with its status."""
    status, message = _exit_status_and_message(error)
    messages = end_job_unless_all_failed(ranks, message, status or 1)
    if ranks.is_first:
        for text in dict.fromkeys(filter(None, messages)):
            note(text if len(set(messages)) == 1 else f"Rank {messages.index(text)}: {text}")
    raise click.exceptions.Exit(status)


def _exit_status_and_message(error: BaseException) -> tuple[int, str]:
    """The exit status and the message that this error would give in a single process."""
    if isinstance(error, click.exceptions.Exit):
        return error.exit_code, ""
    if isinstance(error, click.ClickException):
        error.show(text := io.StringIO())
        return error.exit_code, text.getvalue().rstrip()
    return 1, "".join(traceback.format_exception(error)).rstrip()


def share_standard_input(paths: Iterable[str]) -> None:
    """Give each rank a copy of the first rank's standard input, if `paths` include '-'."""
    ranks = current_ranks()
    if ranks.size > 1 and any(ranks.all_gather("-" in paths)):
        sys.stdin = shared_input(ranks)
