"""`mpi_ranks`, the block in which a launcher's ranks share their work, and what keeps them in step there."""

from __future__ import annotations

import atexit
import io
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from rgm.distributed import launch
from rgm.distributed.communicator import SINGLE_PROCESS, Communicator
from rgm.errors import ConfigError
from rgm.escapes import escape_controls

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

Handler = Callable[["MpiCommunicator", BaseException], None]


@dataclass(frozen=True)
class Ranks:
    """A process's place among those that share a job, as `rgm.mpi_ranks` gives it.

    Attributes:
        rank: This process's number, from 0. Rank 0 logs and writes.
        size: The number of ranks, which is 1 without a launcher.
    """

    rank: int
    size: int


@dataclass
class _Block:
    """An open block among several ranks."""

    ranks: MpiCommunicator
    on_failure: Handler | None
    common_error: BaseException | None = None  # the last that all ranks were found to have

    def fail(self, error: BaseException) -> None:
        """End the job unless all ranks have failed. They ask once, though an error may pass through many calls."""
        if self.on_failure:
            self.on_failure(self.ranks, error)
        elif error is not self.common_error:
            end_job_unless_all_failed(self.ranks, "".join(traceback.format_exception(error)))
            self.common_error = error


class _NoInput(io.RawIOBase):
    """Standard input on any rank but the first, where MPICH's would never end."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> NoReturn:
        raise OSError("within `rgm.mpi_ranks`, only rank 0 has standard input. Name a file instead")


_block: ContextVar[_Block | None] = ContextVar("rgm.ranks", default=None)


@contextmanager
def mpi_ranks() -> Iterator[Ranks]:
    """A `with` block in which the processes that `mpiexec` or `srun` started share their work.

    Within it, `fit`, `evaluate`, `test` and the `predict` methods of any `Model` divide each batch among the ranks.
    Every rank must make the same calls with the same data, and gets the whole result. Only rank 0 writes a model's
    files. An error on only some of the ranks ends the job. Without a launcher, the block changes nothing.

    Example:
        with rgm.mpi_ranks() as ranks:
            model = rgm.from_config("reviews.toml")
            history = model.fit(save_dir="model")
            if ranks.rank == 0:
                print(history[-1])
    """
    with joined() as ranks:
        stdin = sys.stdin
        if not ranks.is_first:
            sys.stdin = io.TextIOWrapper(io.BufferedReader(_NoInput()), "utf-8")
        try:
            yield Ranks(ranks.rank, ranks.size)
        finally:
            sys.stdin = stdin


@contextmanager
def joined(on_failure: Handler | None = None) -> Iterator[Communicator]:
    """Join the launcher's ranks, if there is a launcher, and make them the `current_ranks` of this thread.

    Args:
        on_failure: What reports an error in place of a traceback, through `end_job_unless_all_failed`. A caller that
            gives one must let every error reach the end of the block.
    """
    if _block.get() or (found := launch.detect()) is None:
        yield current_ranks()
        return
    ranks = _connect(found)
    token = _block.set(block := _Block(ranks, on_failure))
    try:
        require_same_step(ranks, "the start of mpi_ranks")
        yield ranks
        require_same_step(ranks, "the end of mpi_ranks")
    except BaseException as error:
        block.fail(error)
        raise
    finally:
        _block.reset(token)


def current_ranks() -> Communicator:
    """The ranks of the enclosing block, or else this process alone."""
    block = _block.get()
    return block.ranks if block else SINGLE_PROCESS


@contextmanager
def shared_call(ranks: Communicator, name: str) -> Iterator[None]:
    """A call that all ranks begin and end together.

    An error that only some have ends the job here. Were it caught, the others would wait for ever within the call.
    """
    try:
        require_same_step(ranks, name)
        yield
        ranks.barrier()
    except BaseException as error:
        if (block := _block.get()) and not block.on_failure:
            block.fail(error)
        raise


def require_same_step(ranks: Communicator, step: str) -> None:
    """Raise a `ConfigError` unless all ranks have come to this step.

    It is the first collective after any of the user's code, so ranks that went different ways there meet in it.
    """
    for rank, theirs in enumerate(steps := ranks.all_gather(step)):
        if theirs != steps[0]:
            raise ConfigError(
                f"the ranks differ in their job: rank 0 is at {steps[0]}, but rank {rank} is at {theirs}."
                " Every rank must make the same calls, in the same order."
            )


def end_job_unless_all_failed(ranks: MpiCommunicator, message: str, status: int = 1) -> Sequence[str]:
    """Every rank's message, if all have failed. Otherwise report this one and end them all, as they may be waiting."""
    messages = ranks.common_failure(message)
    if messages is None:
        text = f"Rank {ranks.rank} of {ranks.size}, on {ranks.host}, has stopped the job.\n{message}"
        print(escape_controls(text.rstrip()), file=sys.stderr, flush=True)
        ranks.abort(status)
    return messages


@cache
def _connect(found: launch.Launch) -> MpiCommunicator:
    """MPI starts only once in a process, so it stays up for later blocks until the process exits."""
    ranks = launch.join(found)
    atexit.register(_disconnect, ranks)
    return ranks


def _disconnect(ranks: MpiCommunicator) -> None:
    if ranks.is_connected:  # a program that uses mpi4py itself may have shut it down
        ranks.all_gather("the end of the program")  # a rank that starts another block is refused, and does not wait
        ranks.finalize()
