"""A command under `mpiexec` or `srun`: one voice, one standard input, and one end for all ranks."""

from __future__ import annotations

import io
import os
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

import click

from rgm.cli.terminal import note
from rgm.distributed import launch
from rgm.distributed.communicator import SINGLE_PROCESS, Communicator
from rgm.errors import ConfigError

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

SHARED_COMMANDS = ("train", "test", "predict")
INPUT_PIECE = 1 << 22
_KEY = "rgm.ranks"


def current_ranks() -> Communicator:
    ranks: Communicator = click.get_current_context().meta.get(_KEY, SINGLE_PROCESS)
    return ranks


@contextmanager
def launched(context: click.Context) -> Iterator[None]:
    found = launch.detect()
    if found is None:
        yield
        return
    try:
        ranks = context.meta[_KEY] = launch.join(found)
    except ConfigError as error:
        raise click.ClickException(str(error)) from None
    try:
        with ExitStack() as stack:
            if not ranks.is_first:
                nowhere = stack.enter_context(open(os.devnull, "w"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            yield
        ranks.barrier()
    except BaseException as error:
        _fail(ranks, error)
    ranks.finalize()


def require_shared(command: str) -> None:
    if current_ranks().size > 1 and command not in SHARED_COMMANDS:
        raise ConfigError(f"only {', '.join(SHARED_COMMANDS)} run on several ranks. Start 'rgm {command}' on its own.")


def require_same_command(command: str) -> None:
    if len(commands := set(current_ranks().all_gather(command))) > 1:
        raise ConfigError(f"the ranks differ in their job: {' and '.join(sorted(commands))}")


def _fail(ranks: MpiCommunicator, error: BaseException) -> None:
    """A rank that ended quietly would leave the others waiting for ever."""
    status, message = _verdict(error)
    messages = ranks.common_failure(message)
    if messages is None:
        note(f"Rank {ranks.rank} of {ranks.size}, on {ranks.host}, has stopped the job.\n{message}".rstrip())
        ranks.abort(status or 1)
    for text in dict.fromkeys(filter(None, messages)) if ranks.is_first else ():
        note(text if len(set(messages)) == 1 else f"Rank {messages.index(text)}: {text}")
    ranks.finalize()
    raise click.exceptions.Exit(status)


def _verdict(error: BaseException) -> tuple[int, str]:
    """The exit status and the words with which one process would have ended."""
    if isinstance(error, click.exceptions.Exit):
        return error.exit_code, ""
    if isinstance(error, click.ClickException):
        error.show(text := io.StringIO())
        return error.exit_code, text.getvalue().rstrip()
    return 1, "".join(traceback.format_exception(error)).rstrip()


def share_standard_input(paths: Iterable[str]) -> None:
    """A launcher gives it to the first rank alone, so if it is to be read, each rank gets a copy in a file."""
    ranks = current_ranks()
    if ranks.size > 1 and any(ranks.all_gather("-" in paths)):
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        while piece := ranks.broadcast(sys.stdin.buffer.read(INPUT_PIECE) if ranks.is_first else b""):
            copy.write(piece)
        copy.seek(0)
        sys.stdin = io.TextIOWrapper(copy)
