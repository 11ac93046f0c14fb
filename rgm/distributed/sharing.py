"""`mpi_ranks`, the block in which a launcher's ranks share their work, and what keeps them in step there."""

from __future__ import annotations

import atexit
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from rgm.distributed import launch
from rgm.distributed.communicator import SINGLE_PROCESS, Communicator
from rgm.distributed.standard_input import own_input, shared_input
from rgm.errors import ConfigError
from rgm.escapes import escape_controls

if TYPE_CHECKING:
    from rgm.distributed.mpi import MpiCommunicator

Handler = Callable[["MpiCommunicator", BaseException], None]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


_block: ContextVar[_Block | None] = ContextVar("rgm.ranks", default=None)


@contextmanager
def mpi_ranks(*, share_input: bool = False) -> Iterator[Ranks]:
    """A `with` block in which the processes that `mpiexec` or `srun` started share their work.

    Within it, `fit`, `evaluate`, `test` and the `predict` methods of any `Model` divide each batch among the ranks.
    Every rank must make the same calls with the same data, and gets the whole result. Only rank 0 writes a model's
    files. An error on only some of the ranks ends the job. Without a launcher, the block changes nothing.

    Args:
        share_input: Whether every rank gets a copy of rank 0's standard input, to read as the file '-'. The block then
            starts by waiting for the end of that input, which under MPICH may be at most 64 KB.

    Example:
        with rgm.mpi_ranks() as ranks:
            model = rgm.from_config("reviews.toml")
            history = model.fit(save_dir="model")
            if ranks.rank == 0:
                print(history[-1])
    """
    with joined() as ranks:
        if ranks.size > 1 and len(set(ranks.all_gather(bool(share_input)))) > 1:
            raise ConfigError("the ranks differ in their job: all or none must set share_input.")
        stdin, sys.stdin = sys.stdin, shared_input(ranks) if share_input else own_input(ranks)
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


def collective(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Mark a method that all the `current_ranks` call together."""

    @wraps(method)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if (ranks := current_ranks()).size == 1:
            return method(*arguments, **options)
        with _collective_call(ranks, method.__name__):
            return method(*arguments, **options)

    return call


def broadcast_batches(ranks: Communicator, batches: Iterator[_Result]) -> Iterator[_Result]:
    """Give all ranks the first's batches of predictions. Each is a call of its own, since a rank may stop reading."""
    while current_ranks() is ranks:
        with _collective_call(ranks, "a batch of predictions"):
            batch = ranks.broadcast(next(batches, None))
        if batch is None:
            return
        yield batch
    raise ConfigError("these batches are shared among ranks, so read them within their `rgm.mpi_ranks` block.")


@contextmanager
def _collective_call(ranks: Communicator, name: str) -> Iterator[None]:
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
