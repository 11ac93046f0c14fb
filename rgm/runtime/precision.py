"""The precision of the matrix products in training."""

import logging

from rgm.errors import ConfigError
from rgm.kernels import bfloat16

PRECISIONS = ("float32", "bfloat16")
IS_BFLOAT16_FASTER = bfloat16.IS_NATIVE

log = logging.getLogger("rgm")


def check_precision(precision: object) -> None:
    """Raise a `ConfigError` unless `precision` is one of `PRECISIONS`."""
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ConfigError(f"precision must be 'float32' or 'bfloat16', not {precision!r}")


def usable_precision(wanted: str) -> str:
    """The `wanted` precision, or with a warning float32, if this processor would gain nothing by it."""
    check_precision(wanted)
    if wanted == "bfloat16" and not IS_BFLOAT16_FASTER:
        log.warning("Products in bfloat16 would be no faster on this processor, so they stay in float32.")
        return "float32"
    return wanted
