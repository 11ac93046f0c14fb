"""Giving errors from the rest of rgm the place of the statement that caused them."""

from collections.abc import Iterator
from contextlib import contextmanager

from rgm.errors import ConfigError
from rgm.layers.base.network import PlacedError, refuse


@contextmanager
def placed_errors() -> Iterator[None]:
    """Start the message of a `ConfigError` with the file and line of the user's call, unless it has a place."""
    try:
        yield
    except PlacedError:
        raise
    except ConfigError as error:
        refuse(str(error))
