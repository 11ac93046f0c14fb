"""`Section`: one commented table of a drafted config, and its spelling in TOML."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rgm.readers import Field


@dataclass(frozen=True)
class Section:
    """A table of a TOML config. `str()` gives its text.

    Attributes:
        title: Such as 'training' or 'layers.context'.
        keys: Its keys and values. A list of one is written as its item.
        comments: Lines to write above it. Empty ones are skipped.
        remarks: By key, a comment for the end of its line.
    """

    title: str
    keys: Mapping[str, Any]
    comments: Sequence[str] = ()
    remarks: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [comment(text) for text in self.comments if text]
        lines.append(f"[{'.'.join(map(_key, self.title.split('.')))}]")
        for key, value in self.keys.items():
            remark = f"  {comment(self.remarks[key])}" if key in self.remarks else ""
            lines.append(f"{_key(key)} = {_value(value)}{remark}")
        return "\n".join(lines)


def comment(text: str) -> str:
    """A TOML comment of one line."""
    return "# " + "".join(character if character.isprintable() else " " for character in text)


def field_keys(field: Field) -> dict[str, Any]:
    """The keys that describe a field under [inputs] or [targets], without those that have their default."""
    keys = {key: value for key, value in field.to_json().items() if key not in ("name", "target")}
    if field.columns == (field.name,):
        keys.pop("column", None)
    return keys


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return _value(value[0]) if len(value) == 1 else f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
