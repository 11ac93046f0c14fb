"""Limits on sizes, far above any real model's, so that a typo or a hostile file is refused before it takes memory."""

from rgm.errors import ConfigError
from rgm.graph.nodes import Parameter, Type

MAX_COLUMNS = 2**24
MAX_ELEMENTS = 2**34


def check_value(value: Type) -> None:
    """Raise a `ConfigError` if `value` has too many columns. Ids and sparse rows take no room for theirs, and pass."""
    if value.kind == "dense" and value.width > MAX_COLUMNS:
        raise ConfigError(f"a layer's size is limited to {MAX_COLUMNS:,}, but this one has {value.width:,}")


def check_parameter(parameter: Parameter) -> None:
    """Raise a `ConfigError` if `parameter` has too many elements."""
    if parameter.size > MAX_ELEMENTS:
        raise ConfigError(
            f"a parameter is limited to {MAX_ELEMENTS:,} values,"
            f" but {parameter.name!r} has {parameter.height:,} x {parameter.width:,}"
        )
