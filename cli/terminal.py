"""Writing text safely. Results go to standard output, and all else to standard error."""

import errno
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

from rgm.escapes import escape_controls


def say(text: str) -> None:
    """Write a result to standard output."""
    write_line(text, sys.stdout)


def note(text: str) -> None:
    """Write a message to standard error."""
    write_line(text, sys.stderr)


def warn(text: str) -> None:
    """Write a warning to standard error."""
    note(f"Warning: {text}")


def write_line(text: str, stream: TextIO) -> None:
    """Write and flush a line, with escapes for controls and for whatever the stream cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(escape_controls(text).encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


class _ClosedStream(io.RawIOBase):
    """A standard stream that the program was started without. Any use of it is an error that names it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> NoReturn:
        raise OSError(errno.EBADF, f"{self.name} is closed")

    write = readinto


@contextmanager
def standard_streams() -> Iterator[None]:
    """Stand in for any standard stream that is closed, which Python gives as None. Messages are then dropped."""
    stand_ins = {
        "stdin": io.TextIOWrapper(io.BufferedReader(_ClosedStream("standard input")), "utf-8"),
        "stdout": io.TextIOWrapper(_ClosedStream("standard output"), "utf-8", write_through=True),
    }
    closed = [name for name in ("stdin", "stdout", "stderr") if getattr(sys, name) is None]
    with open(os.devnull, "w", encoding="utf-8") as nowhere:
        for name in closed:
            setattr(sys, name, stand_ins.get(name, nowhere))
        try:
            yield
        finally:
            for name in closed:
                setattr(sys, name, None)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


@contextmanager
def library_log() -> Iterator[None]:
    """Send the library's log records to standard error while a command runs."""
    logger, handler = logging.getLogger("rgm"), _StderrHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
