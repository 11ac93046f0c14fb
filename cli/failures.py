"""How a command ends when it cannot go on: one message, a non-zero exit, and no traceback of ours."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rgm.cli.terminal import printable
from rgm.errors import RgmError

CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended
INTERRUPTED = 128 + signal.SIGINT


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        raise click.exceptions.Exit(CLOSED_PIPE) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except click.UsageError as error:
        raise click.UsageError(printable(error.format_message()), error.ctx) from None
    except (RgmError, OSError, MemoryError) as error:
        if os.environ.get("RGM_TRACEBACK"):
            raise
        if isinstance(error, OSError):
            _flush_or_discard_output()
        raise click.ClickException(printable(_message(error))) from None


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. Try a smaller batch or model. {error}".rstrip()
    return str(error)


def _flush_or_discard_output() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()


def _discard_output() -> None:
    """Python flushes once more as it exits, and would complain of the same fault."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
