"""One parser for each kind of file."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from rgm.readers.delimited import read_delimited
from rgm.readers.format import Format
from rgm.readers.rows import Chunk, bad_line, chunked, shown
from rgm.readers.text import MAX_LINE, PathLike, label_of, read_lines, suffix_of

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
SENTENCE_COLUMNS = ("sentence", "document", "sentence_id", "document_id")  # counted from 1; as the file names them
LABEL_PREFIX = "__label__"

_COMMENT = re.compile(r"#\s*(newdoc|sent_id)\b(?:\s*(?:id)?\s*=\s*(.*))?")
_BETWEEN_OBJECTS = re.compile(r"\s*,?\s*")

Parsed = Iterator[tuple[int, Any, int]]  # each row's line, the row, and its size in characters


def read_records(path: PathLike, format: Format) -> Iterator[tuple[int, dict[str, Any]]]:
    """Stream a file's rows as they stand, with no grouping or encoding.

    Args:
        path: The file, which may be gzipped, or `-` for standard input.
        format: How the file is laid out.

    Returns:
        Pairs of a line number and a dict by column: a JSON object, a row of a table, or a token.
    """
    for rows in read_rows(path, format):
        yield from rows.records()


def read_rows(path: PathLike, format: Format, wanted: Sequence[str] = ()) -> Iterator[Chunk]:
    """A file's rows, in chunks. `wanted` names the columns that will be read, which helps to find a header."""
    lines, label, kind = read_lines(path, format.encoding), label_of(path), format.kind
    # These kinds hold the same records, so a model that was trained on one reads the others.
    if kind in ("csv", "tsv") and suffix_of(path) == "jsonl":
        kind = "jsonl"
    elif kind == "jsonl" and suffix_of(path) in ("csv", "tsv"):
        kind = "csv"
    match kind:
        case "csv" | "tsv":
            return read_delimited(lines, label, replace(format, kind=kind), wanted)
        case "jsonl":
            return chunked(_json_lines(lines, label), None)
        case "fasttext":
            return chunked(_labelled_text(lines), None)
        case "lines":
            return _with_header(_plain_lines(lines, format), format.columns or ("text",), (), label)
    columns = format.columns or CONLLU_COLUMNS
    return _with_header(_tokens(lines, label, format), columns, SENTENCE_COLUMNS, label)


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
    text, last, end = text[1:-1] if text[0] == "[" else text, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and (start := gap.end()) < len(text):
        line, last = line + text.count("\n", last, start), start
        record, end = _json_object(text, start, label, line)
        yield line, record, end - start


def _labelled_text(lines: Iterator[str]) -> Parsed:
    """Parse fastText's format, in which the words with a prefix are the line's labels."""
    for number, line in enumerate(lines, 1):
        if words := line.split():
            labels = [word.removeprefix(LABEL_PREFIX) for word in words if word.startswith(LABEL_PREFIX)]
            text = " ".join([word for word in words if not word.startswith(LABEL_PREFIX)])
            label = labels[0] if len(labels) == 1 else labels or None
            yield number, {"label": label, "labels": labels, "text": text}, len(line)


def _plain_lines(lines: Iterator[str], format: Format) -> Parsed:
    """Cut lines at tabs where they have any, or else at spaces. The last cell takes the rest of the line."""
    splits = max(len(format.columns) - 1, 0)
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, line.split(format.delimiter or ("\t" if "\t" in line.strip() else None), splits), len(line)


def _tokens(lines: Iterator[str], label: str, format: Format) -> Parsed:
    """Parse a token on each line, with a blank line after each sentence. Rows end with the `SENTENCE_COLUMNS`."""
    conllu = format.kind == "conllu"
    sentence, document, new_sentence, new_document = 0, 0, True, True
    word = 0
    names: dict[str, str | None] = {}
    place: list[Any] = []
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            new_sentence = True
        elif line[0] == "#" and (conllu or _is_comment(line, format)):
            if comment := _COMMENT.match(line):
                names[comment[1]] = comment[2]
                new_sentence, new_document = True, new_document or comment[1] == "newdoc"
        elif line.startswith("-DOCSTART-"):
            new_sentence = new_document = True
        else:
            cells = line.split(format.delimiter or ("\t" if "\t" in line else None))
            if conllu:
                if _is_no_word(cells, label, number):
                    continue
                if cells[0] not in ("1", str(word + 1)):
                    problem = f"expected word {word + 1} or a new sentence, found word {cells[0]:.20}"
                    raise bad_line(label, number, problem)
                word = int(cells[0])
                new_sentence = word == 1  # surer than blank lines, which editors add and drop
            if new_sentence:
                sentence, document = sentence + 1, document + 1 if new_document else document
                place = [sentence, document, names.pop("sent_id", None), names.get("newdoc")]
                new_sentence = new_document = False
            yield number, cells + place, len(line)


def _is_comment(line: str, format: Format) -> bool:
    """Whether a line of a column file that starts with # is a comment, since # may also be a word."""
    is_prose = line[:2] == "# " and len(line.split()) > len(format.columns)
    return is_prose or bool(re.match(r"#\s*(newdoc|newpar|\w+ = )", line))


def _is_no_word(cells: list[str], label: str, line: int) -> bool:
    """Whether a CoNLL-U line is a multiword token (3-4) or an empty one (8.1)."""
    if len(cells) != len(CONLLU_COLUMNS):
        raise bad_line(label, line, f"a CoNLL-U token has 10 columns with tabs between them, and this has {len(cells)}")
    if not cells[0].isdigit() and not re.fullmatch(r"\d+[-.]\d+", cells[0]):
        raise bad_line(label, line, f"a CoNLL-U token starts with its number, not with {shown(cells[0])}")
    return not cells[0].isdigit()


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
