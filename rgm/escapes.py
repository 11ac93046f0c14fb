"""Keeping users' text from acting on a terminal."""

import re

# Control characters other than tab and newline, marks that break or reorder a line, and lone surrogates.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Escape the characters that a terminal would act on. Tabs and newlines are kept."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
