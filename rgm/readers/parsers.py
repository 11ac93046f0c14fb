"""The parsers of files that are no tables: JSON Lines, CoNLL-U, column files and text."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from rgm.readers.format import Format, Kind
from rgm.readers.rows import Chunk, bad_line, chunked, shown
from rgm.readers.text import MAX_LINE

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
SENTENCE_COLUMNS = ("sentence", "document", "sentence_id", "document_id")  # counted from 1; as the file names them
LABEL_PREFIX = "__label__"
SPACES = " \t\r\f\v"

_COMMENT = re.compile(r"#\s*(newdoc|sent_id)\b(?:\s*(?:id)?\s*=\s*(.*))?")
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.+)")
_BETWEEN_OBJECTS = re.compile(r"\s*,?\s*")

Parsed = Iterator[tuple[int, Any, int]]  # each row's line, the row, and its size in characters


def parse_lines(lines: Iterator[str], label: str, kind: Kind, format: Format, keep_empty: bool) -> Iterator[Chunk]:
    """A file's rows, in chunks. With `keep_empty`, an empty line between lines of text is an empty text."""
    match kind:
        case "jsonl":
            return chunked(_json_lines(lines, label), None)
        case "fasttext":
            return chunked(_labelled_text(_texts(lines, keep_empty)), None)
        case "lines":
            texts = _texts(lines, keep_empty and len(format.columns) < 2)
            return _with_header(_plain_lines(texts, format), format.columns or ("text",), (), label)
        case "conllu":
            first = next(lines, "")
            declared = _GLOBAL_COLUMNS.match(first)  # CoNLL-U Plus
            columns = tuple(declared[1].lower().split()) if declared else CONLLU_COLUMNS
            tokens = _tokens(chain([first], lines), label, format, columns)
            return _with_header(tokens, columns, SENTENCE_COLUMNS, label)
    return _with_header(_tokens(lines, label, format, format.columns), format.columns, SENTENCE_COLUMNS, label)


def split_cells(line: str, delimiter: str | None = None) -> list[str]:
    """A line of a column file, cut at tabs if it has any, or else at spaces. A wide or unbreakable space is a word."""
    line = line.strip(SPACES)
    return line.split(delimiter or "\t") if delimiter or "\t" in line else list(filter(None, line.split(" ")))


def _json_lines(lines: Iterator[str], label: str) -> Parsed:
    first = True
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        if first and (text == "{" or re.match(r"\[\s*(\{|$)", text)):
            yield from _json_document(chain([line], lines), label, number)
            return
        first = False
        record, end = _json_object(text, 0, label, number)
        if text[end:] not in ("", ","):
            raise bad_line(label, number, f"{shown(text[end:])} follows the object; put one object on each line")
        yield number, record, len(text)


_decode = json.JSONDecoder().raw_decode


def _json_object(text: str, start: int, label: str, line: int) -> tuple[dict[str, Any], int]:
    """The object at `start`, which is on the file's `line`, and where in the text it ends."""
    try:
        record, end = _decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        problem = f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        raise bad_line(label, line, problem) from None
    except (RecursionError, ValueError):
        raise bad_line(label, line, "this JSON is nested too deeply, or holds a number that is too long") from None
    if not isinstance(record, dict):
        raise bad_line(label, line, f"expected a JSON object, found {shown(record)}")
    return record, end


def _json_document(lines: Iterator[str], label: str, line: int) -> Parsed:
    """Parse an array of objects, or indented objects in turn. Neither streams, so the limit on a line holds."""
    kept, size = [], 0
    for part in lines:
        kept.append(part)
        if (size := size + len(part) + 1) > MAX_LINE:
            problem = f"a JSON array has at most {MAX_LINE:,} characters; put one object on each line"
            raise bad_line(label, line, problem)
    text = "\n".join(kept).strip()
    if text[0] == "[" and text[-1] != "]":
        raise bad_line(label, line + text.count("\n"), "the JSON array is never closed, so the file is cut off")
    text = text[1:-1] if text[0] == "[" else text
    last = end = 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and (start := gap.end()) < len(text):
        line, last = line + text.count("\n", last, start), start
        record, end = _json_object(text, start, label, line)
        yield line, record, end - start


def _texts(lines: Iterator[str], keep_empty: bool) -> Iterator[tuple[int, str]]:
    """The lines that are not empty, with their numbers, and with `keep_empty` the empty ones between them."""
    last = 0
    for number, line in enumerate(lines, 1):
        if line.strip():
            if keep_empty and last:
                yield from ((empty, "") for empty in range(last + 1, number))
            last = number
            yield number, line


def _labelled_text(texts: Iterator[tuple[int, str]]) -> Parsed:
    """Parse fastText's format, in which the words with a prefix are the line's labels."""
    for number, line in texts:
        words = line.split()
        labels = [word.removeprefix(LABEL_PREFIX) for word in words if word.startswith(LABEL_PREFIX)]
        text = " ".join([word for word in words if not word.startswith(LABEL_PREFIX)])
        label = labels[0] if len(labels) == 1 else labels or None
        yield number, {"label": label, "labels": labels, "text": text}, len(line)


def _plain_lines(texts: Iterator[tuple[int, str]], format: Format) -> Parsed:
    """Cut lines at tabs where they have any, or else at spaces. The last cell takes the rest of the line."""
    splits = max(len(format.columns) - 1, 0)
    for number, line in texts:
        cells = line.split(format.delimiter or ("\t" if "\t" in line.strip() else None), splits)
        yield number, cells or [""], len(line)


def _tokens(lines: Iterator[str], label: str, format: Format, columns: Sequence[str]) -> Parsed:
    """Parse a token on each line, with a blank line after each sentence. Rows end with the `SENTENCE_COLUMNS`."""
    conllu = format.kind == "conllu"
    sentence, document, new_sentence, new_document = 0, 0, True, True
    word = 0
    names: dict[str, str | None] = {}
    place: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            new_sentence = True
        elif (text := line.strip(SPACES))[0] == "#" and (conllu or _is_comment(text, format)):
            if comment := _COMMENT.match(text):
                names[comment[1]] = comment[2]
                new_sentence, new_document = True, new_document or comment[1] == "newdoc"
        elif text.startswith("-DOCSTART-"):
            new_sentence = new_document = True
        else:
            cells = split_cells(text, format.delimiter)
            if conllu and "id" in columns:
                if (position := _word_number(cells, columns, label, number)) is None:
                    continue
                if position not in ("1", str(word + 1)):
                    problem = f"expected word {word + 1} or a new sentence, found word {position:.20}"
                    raise bad_line(label, number, problem)
                word = int(position)
                new_sentence = word == 1  # surer than blank lines, which editors add and drop
            if new_sentence:
                sentence += 1
                if new_document:
                    document += 1
                place = [sentence, document, names.pop("sent_id", None), names.get("newdoc")]
                new_sentence = new_document = False
            yield number, cells + place, len(line)


def _is_comment(line: str, format: Format) -> bool:
    """Whether a line of a column file that starts with # is a comment, since # may also be a word."""
    is_prose = line[:2] == "# " and len(line.split()) > len(format.columns)
    is_keyword = re.match(r"# ?(newdoc|newpar)\b( id\b.*)?$", line) and "\t" not in line
    return is_prose or bool(is_keyword or re.match(r"#\s*\w+ = ", line))


def _word_number(cells: list[str], columns: Sequence[str], label: str, line: int) -> str | None:
    """The number of a CoNLL-U word in its sentence. None for a multiword token (3-4) or an empty one (8.1)."""
    if len(cells) != len(columns):
        problem = f"a CoNLL-U token has {len(columns)} columns with tabs between them, and this has {len(cells)}"
        raise bad_line(label, line, problem)
    number = cells[columns.index("id")]
    if not number.isdigit() and not re.fullmatch(r"\d+[-.]\d+", number):
        raise bad_line(label, line, f"a CoNLL-U token starts with its number, not with {shown(number)}")
    return number if number.isdigit() else None


def _with_header(rows: Parsed, columns: Sequence[str], added: Sequence[str], label: str) -> Iterator[Chunk]:
    """Chunk rows under the given `columns`, and the `added` ones that the parser put after them.

    A file may lack its last columns throughout, as when it has no labels yet.
    """
    if (first := next(rows, None)) is None:
        return
    count = min(len(first[1]) - len(added), len(columns))
    for chunk in chunked(chain([first], rows), (*columns[:count], *added)):
        for line, row in zip(chunk.lines, chunk.rows, strict=True):
            if (found := len(row) - len(added)) != count:
                like = f"line {first[0]} has {count}" if count < len(columns) else f"expected {', '.join(columns)}"
                raise bad_line(label, line, f"there are {found} columns; {like}")
        yield chunk
