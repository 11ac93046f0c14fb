"""Pretrained word vectors, from word2vec's and GloVe's text files."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from rgm.errors import DataError
from rgm.files import PathLike
from rgm.ragged.value import Array
from rgm.readers.numbers import NumberParser, as_number
from rgm.readers.rows import CellError, bad_line
from rgm.readers.spelling import composed
from rgm.readers.text import label_of, read_lines

log = logging.getLogger("rgm")

_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def load_vectors(path: PathLike, names: Sequence[str], seed: int = 1) -> Array:
    """Load pretrained word vectors as an embedding table.

    Args:
        path: A word2vec or GloVe text file, which may be gzipped.
        names: The vocabulary, by id. A word that the file lacks takes the vector of its first spelling in another
            letter case, or else a random one with the standard deviation of those that were found.
        seed: The seed of the random vectors.

    Returns:
        The table, float32 [len(names), width].
    """
    names = list(map(composed, names))
    label, wanted, numbers = label_of(path), {name.lower() for name in names}, NumberParser(".")
    exact: dict[str, Array] = {}
    other_case: dict[str, Array] = {}
    for line, word, cells in _entries(path, wanted):
        try:
            vector = numbers.read(cells).astype(np.float32)
        except CellError as error:
            raise bad_line(label, line, error.problem) from None
        if np.isnan(vector).any():
            raise bad_line(label, line, "the vector lacks a number")
        exact.setdefault(word, vector)
        other_case.setdefault(word.lower(), vector)
    found = {
        row: exact.get(name, other_case[name.lower()]) for row, name in enumerate(names) if name.lower() in other_case
    }
    if not found:
        raise DataError(f"{label} has a vector for none of the {len(names):,} words")
    vectors = np.array(list(found.values()))
    table = np.random.default_rng(seed).normal(0, vectors.std(dtype=float), (len(names), vectors.shape[1]))
    table[list(found)] = vectors
    log.info("%s has vectors for %d of %d words.", label, len(found), len(names))
    return table.astype(np.float32)


def _entries(path: PathLike, wanted: set[str]) -> Iterator[tuple[int, str, list[str]]]:
    """The line number, the word and the cells of each entry whose lower-case word is wanted.

    Only those lines are split, as a file has millions. A word may hold spaces, so numbers count from the end.
    """
    width, promised, count, lost = 0, None, 0, list[int]()
    starts = {word.partition(" ")[0] for word in wanted}
    for number, line in enumerate(read_lines(path, "utf-8", strict=False), 1):
        if not (line := line.replace("\t", " ").strip(" ")):
            continue
        if not width:
            cells = line.split()
            if len(cells) == 2 and all(cell.isdecimal() and len(cell) < 10 and int(cell) for cell in cells):
                promised, width = map(int, cells)  # word2vec's header
                continue
            width = max(len(list(takewhile(lambda cell: as_number(cell) is not None, reversed(cells[1:])))), 1)
        count += 1
        if not line.isascii() and _NOT_UTF8.search(line):  # word2vec cuts long words, even within a character
            lost.append(number)
        elif composed(line.partition(" ")[0]).lower() in starts:
            word, *cells = composed(line).rsplit(None, width)
            if len(cells) < width:
                problem = f"expected a word and {width} numbers, found {len(cells)}"
                raise bad_line(label_of(path), number, problem)
            if word.lower() in wanted:
                yield number, word, cells
            elif as_number(word.split()[-1]) is not None:
                lost.append(number)
    if promised is not None and count < promised:
        raise DataError(f"{label_of(path)} promises {promised:,} vectors and holds {count:,}, so it is cut off")
    if lost:
        message = "%s, line %d: lines that are not UTF-8, or have more than %d numbers, are skipped: %d."
        log.warning(message, label_of(path), lost[0], width, len(lost))
