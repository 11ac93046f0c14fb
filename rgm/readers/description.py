"""The base of `Field` and `Format`: frozen dataclasses that map one to one to TOML tables and JSON objects."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, get_origin

from rgm import schema
from rgm.errors import ConfigError


@dataclass(frozen=True)
class Description:
    """A frozen dataclass that checks its values against its annotations.

    Where a tuple is wanted, a list will do, and one string stands for a tuple of one.
    """

    def __post_init__(self) -> None:
        kind: type = type(self)
        validator = schema.Validator(self.refusal)
        for key, hint in schema.field_hints(kind).items():
            value = getattr(self, key)
            if get_origin(hint) is tuple and isinstance(value, str):
                value = (value,)
            object.__setattr__(self, key, validator.read(hint, value, key))

    def refusal(self, problem: str) -> ConfigError:
        """An error to raise, which names this object: "field 'words': PROBLEM"."""
        what, name = type(self).__name__.lower(), getattr(self, "name", None)
        return ConfigError(f"{what} {name!r}: {problem}" if name else f"{what}: {problem}")

    def to_json(self) -> dict[str, Any]:
        """A dict of the values that differ from their defaults."""
        values = {key.name: getattr(self, key.name) for key in fields(self) if getattr(self, key.name) != key.default}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}

    @classmethod
    def from_json(cls, table: Any) -> Self:
        """The inverse of `to_json`.

        Args:
            table: A mapping from the names of the arguments to their values. Unknown keys are refused.
        """
        place = f"a {cls.__name__.lower()}"
        table = schema.Validator().read(Mapping[Any, Any], table, place)
        schema.check_keys(cls, table, place)
        return cls(**table)

    def refuse_unless(self, allowed: bool, keys: str, reason: str) -> None:
        """Refuse options that would have no effect.

        Args:
            allowed: Whether the options apply.
            keys: Their names, separated by spaces. One that has its default value passes.
            reason: Ends the message 'KEY is only for ...'.
        """
        if not allowed and (given := self.to_json().keys() & keys.split()):
            raise self.refusal(f"{min(given)} is only for {reason}")
