"""The spellings that one value has, as different programs write it."""

import re
import unicodedata
from collections.abc import Collection, Sequence

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none"})  # in lower case
MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"})  # as programs write it
BOOLEANS = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"(0|-?[1-9]\d*)(?:\.0+)?", re.ASCII)


def canonical(text: str) -> str:
    """One spelling for each whole number and boolean: 11 for 11.0, and true for True. Codes such as 007 stay."""
    if text.endswith("0") and "." in text and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text


def all_canonical(texts: Sequence[str]) -> list[str]:
    """Many texts, `composed` and `canonical`. A few searches of them all usually show that they are so already."""
    joined = "".join(texts)
    if not joined.isascii():
        texts = list(map(composed, texts))
    lowered = joined.lower()
    return list(map(canonical, texts) if any(part in lowered for part in (".0", *BOOLEANS)) else texts)


def composed(text: str) -> str:
    """Text in Unicode's composed form. Some programs write an accent as a character of its own."""
    return unicodedata.normalize("NFC", text)


def bare(text: str) -> str:
    """Text without what varies as people type it: letter case, the width of letters, and periods at its ends."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" .")


def respelt(names: Collection[str]) -> list[tuple[str, str]]:
    """Each of some distinct names that is the same as an earlier one when `bare`, followed by that earlier one."""
    joined = "".join(names)
    if joined.isascii() and "." not in joined and joined in (joined.lower(), joined.upper()):
        return []
    firsts: dict[str, str] = {}
    return [(name, first) for name in names if (first := firsts.setdefault(bare(name), name)) != name]


def typed_value(text: str) -> str:
    """`canonical` for a column of whole numbers or booleans, where NA and its kin are blanks."""
    return "" if text in MISSING else canonical(text)


def flag_value(text: str) -> str:
    """`typed_value` for a column of flags, where true is 1 and false is 0."""
    value = typed_value(text)
    return f"{BOOLEANS[value]:.0f}" if value in BOOLEANS else value


def is_flag(words: Collection[str]) -> bool:
    """Whether a column holds 0 and 1, or else false and true, and nothing but blanks besides."""
    return set(map(typed_value, words)) - {""} in ({"0", "1"}, set(BOOLEANS))


def is_typed(text: str) -> bool:
    """Whether some text is a whole number or a boolean, and no word or code."""
    return bool(_WHOLE.fullmatch(text)) or canonical(text) in BOOLEANS


def mostly_typed(words: Collection[str]) -> bool:
    """Whether a column holds whole numbers or booleans, a stray cell or a blank aside. In text, True is not true."""
    filled = [word for word in words if word and word not in MISSING]
    return 2 * sum(map(is_typed, filled)) > len(filled)


def natural_order(name: str) -> tuple[list[str], str]:
    """A sort key that puts 'class2' before 'class10'."""
    return [part.zfill(40) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
