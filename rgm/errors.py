"""Mistakes that a user can mend. The command line shows these as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class RgmError(Exception):
    """Bad input of any kind. The message names the place and the cause."""


class ConfigError(RgmError):
    """A model or a setting that cannot work."""


class UsageError(ConfigError):
    """Arguments that do not go together. The command line shows its usage with the message."""


class DataError(RgmError):
    """Data that does not fit the model."""


class SampleError(DataError):
    """A fault in one sample, counted from 0 in its batch. Whoever made the batch knows its file and line."""

    def __init__(self, sample: int, problem: str) -> None:
        super().__init__(f"sample {sample + 1}: {problem}")
        self.sample = sample
        self.problem = problem


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint to follow 'there is no such name': the nearest known name, or else the choices."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    listed = [*names[:30], "..."] if len(names) > 30 else names
    return f"Choose from: {', '.join(listed)}." if names else "There are none."
