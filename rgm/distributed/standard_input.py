"""Standard input among ranks. A launcher gives it to the first, or as srun does, to all."""

import io
import logging
import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from typing import NoReturn, TextIO

from rgm.distributed import launch
from rgm.distributed.communicator import Communicator

log = logging.getLogger("rgm")

CHUNK = 1 << 22
LIMIT = "MPICH's mpiexec ends the job or hangs if standard input is above 64 KB. Name a file instead."


def shared_input(ranks: Communicator) -> TextIO:
    """This rank's own copy of the first rank's standard input. All ranks must ask together."""
    if ranks.size == 1:
        return sys.stdin
    if ranks.is_first and launch.limits_standard_input():
        log.warning(LIMIT)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    if ranks.is_first:
        shutil.copyfileobj(sys.stdin.buffer, copy)  # all of it first, as a launcher may fail if reading pauses
        copy.seek(0)
    else:
        threading.Thread(target=_discard, args=(sys.stdin,), name="rgm input", daemon=True).start()
    while piece := ranks.broadcast(copy.read(CHUNK) if ranks.is_first else b""):
        if not ranks.is_first:
            copy.write(piece)
    copy.seek(0)
    return io.TextIOWrapper(copy)


def own_input(ranks: Communicator) -> TextIO:
    """Standard input on the first rank. On any other, where MPICH's would never end, reading is an error."""
    return sys.stdin if ranks.is_first else io.TextIOWrapper(io.BufferedReader(_NoInput()), "utf-8")


class _NoInput(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> NoReturn:
        raise OSError("only rank 0 has standard input. Name a file, or use `rgm.mpi_ranks(share_input=True)`")


def _discard(stream: TextIO) -> None:
    """Read a stream to its end, if it has one. srun stalls on a rank that leaves its input unread."""
    with suppress(OSError):
        while os.read(stream.fileno(), CHUNK):
            pass
