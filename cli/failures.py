"""Turning errors into one message and an exit status, without a traceback."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from rgm.errors import RgmError
from rgm.escapes import escape_controls

CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended
INTERRUPTED = 128 + signal.SIGINT


@contextmanager
def reported_errors() -> Iterator[None]:
    """Raise bad input, a closed pipe and Ctrl-C again as click's exceptions. `RGM_TRACEBACK` keeps a traceback."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        raise click.exceptions.Exit(CLOSED_PIPE) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except click.UsageError as error:
        raise click.UsageError(escape_controls(error.format_message()), error.ctx) from None
    except (RgmError, OSError, MemoryError) as error:
        if os.environ.get("RGM_TRACEBACK"):
            raise
        if isinstance(error, OSError):
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
        raise click.ClickException(escape_controls(_message(error))) from None


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. Try a smaller batch or model. {error}".rstrip()
    return str(error)


def _discard_output() -> None:
    """Point standard output at the null device, or Python's flush at exit would report the same fault again."""
    with suppress(OSError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
