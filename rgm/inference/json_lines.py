"""Predictions as JSON Lines."""

import json
import re

from rgm.inference.decoding import Record

# JSON allows these as they are, but a terminal would obey them, or a reader take them for a line's end.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def json_lines(records: list[Record]) -> bytes:
    """A line of UTF-8 for each record."""
    # Encoding all at once is twice as quick. Each record starts with its id, which shows where to cut.
    text = _encode(records)[1:-1].replace('}, {"id": ', '}\n{"id": ') + "\n"
    if text.count("\n") != len(records):  # there are none, or some label is called id
        text = "\n".join([*map(_encode, records), ""])
    if not text.isascii() or "\x7f" in text:
        text = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode()
