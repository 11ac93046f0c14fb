"""Reading a file's lines, gzipped or not, in whichever character encoding it has."""

from __future__ import annotations

import gzip
import io
import logging
import math
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.files import PathLike

MAX_LINE = 2**26  # characters
MAX_EXPANSION = 500  # text gzips about fivefold
FREE_EXPANSION = 2**24  # bytes that may come from a gzip file of any size
_HEAD = 2**23  # bytes that show the encoding
_BLOCK = 2**17  # characters, so few that a block stays in the processor's cache while it is checked and copied
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a NUL, or a byte that did not decode
_OTHER_FORMATS = {  # by their first bytes
    b"PK\3\4": "a workbook (.xlsx, .ods) or a zip archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls); save the sheet as CSV",
    b"PAR1\x15": "Parquet, which is read only from a file of its own, with no pipe or gzip around it",
    b"ARROW1\0": "an Arrow or Feather file; save it as Parquet",
    b"SQLite format 3\0": "an SQLite database; export a table as CSV or Parquet",
    b"\x89HDF": "an HDF5 file; save the table as Parquet",
    b"\x93NUMPY": "a NumPy file; pass its array from Python",
    b"\x80\x04\x95": "a pickle, which could run code; save the table as Parquet",
    b"\x80\x05\x95": "a pickle, which could run code; save the table as Parquet",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
}

log = logging.getLogger("rgm")


def label_of(path: PathLike) -> str:
    """What messages call a file."""
    return "standard input" if path == "-" else os.fspath(path)


def suffix_of(path: PathLike) -> str:
    """A file's extension in lower case, without its dot or any '.gz' after it."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix.removeprefix(".")


def read_lines(path: PathLike, encoding: str | None = None, strict: bool = True) -> Iterator[str]:
    """The lines, without their ends. The arguments are those of `read_blocks`."""
    return chain.from_iterable(block.split("\n")[:-1] for block in read_blocks(path, encoding, strict))


class _Rewound(io.RawIOBase):
    """A stream with its `head` put back in front, since a pipe cannot seek.

    Where it is the unzipped form of the stream `packed`, it refuses to expand beyond the limit.
    """

    def __init__(self, head: bytes, rest: io.BufferedIOBase, packed: _Rewound | None = None) -> None:
        self.head, self.rest, self.packed = io.BytesIO(head), rest, packed
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self.head.readinto(buffer) or self.rest.readinto(buffer)
        self.count += size
        if self.packed and self.count > max(FREE_EXPANSION, MAX_EXPANSION * self.packed.count):
            raise OSError(f"it expands over {MAX_EXPANSION} times, the limit for gzip; unpack it if it really is data")
        return size


def _open(path: PathLike, encoding: str | None, files: ExitStack) -> io.TextIOWrapper:
    """A file as text, unzipped and decoded. What must be closed afterwards is added to `files`."""
    file: Any = sys.stdin.buffer if path == "-" else files.enter_context(io.BufferedReader(io.FileIO(path)))
    magic = file.read(4)
    raw = _Rewound(magic, file)
    zipped = magic.startswith(b"\x1f\x8b")
    stream = gzip.GzipFile(fileobj=io.BufferedReader(raw)) if zipped else io.BufferedReader(raw)
    head = stream.read(_HEAD) + stream.readline(MAX_LINE)
    if found := next((what for start, what in _OTHER_FORMATS.items() if head.startswith(start)), None):
        raise OSError(f"it is {found}")
    charset = _charset(_whole_characters(head) if stream.peek(1) else head, encoding)
    if charset == "cp1252" and not encoding:
        log.warning("%s is not UTF-8, so it is read as Windows-1252. Set encoding if it is not.", label_of(path))
    rewound = io.BufferedReader(_Rewound(head, stream, raw if zipped else None), _BLOCK)
    return io.TextIOWrapper(rewound, charset, errors="surrogateescape")


def _whole_characters(head: bytes) -> bytes:
    """The start of a longer file, cut and padded so that it ends with a whole character in UTF-8 and UTF-16 alike."""
    # An ASCII byte ends a character of UTF-8. Unless it follows D8 to DB, it does not divide a surrogate pair.
    whole = re.match(rb"(?s).*[^\xd8-\xdb][\0-\x7f]", head)
    sample = whole[0] if whole else head
    return sample + b" " if len(sample) % 2 else sample


def _charset(sample: bytes, encoding: str | None) -> str:
    """The character encoding of a file that starts with `sample`. Unicode wins over the stated `encoding`."""
    from charset_normalizer import from_bytes  # slow to import

    read_as = {
        "utf_8": "utf_8",
        "utf_16": "utf_16",
        "ascii": encoding or "utf_8",  # other bytes may come later
        "latin_1": encoding or "cp1252",  # any bytes decode as Latin-1, so it stands for all that is not Unicode
    }
    # Data need not look like prose, so whether it decodes must decide. Only one byte is judged by its look.
    matches = from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=list(read_as), preemptive_behaviour=False
    )
    return read_as[matches[0].encoding]


def read_blocks(path: PathLike, encoding: str | None = None, strict: bool = True) -> Iterator[str]:
    """The text in blocks of whole lines, each of which ends in a line feed.

    Args:
        path: The file, which may be gzipped, or `-` for standard input.
        encoding: The character encoding of a file that is not Unicode.
        strict: Whether bytes that are not text are refused. Otherwise they become lone surrogates.
    """
    label, done = label_of(path), 0
    try:
        with ExitStack() as files:
            text = _open(path, encoding, files)
            while block := text.read(_BLOCK) + text.readline(MAX_LINE + 1):
                last_start = block.rfind("\n", 0, -1) + 1
                if len(block) - block.endswith("\n") - last_start > MAX_LINE:
                    line = done + block.count("\n", 0, last_start) + 1
                    raise DataError(f"{label}, line {line}: longer than {MAX_LINE:,} characters, the limit")
                if not block.isascii() or "\0" in block:
                    block = _checked(block, label, done) if strict else block.replace("\ufeff", "")
                done += _count_lines(block)
                block = block.removesuffix("\x1a")  # DOS's end of file
                yield block + "\n" if block and not block.endswith("\n") else block
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise DataError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}") from None


def _count_lines(block: str) -> int:
    """The line feeds in a block, counted several times as quickly as by `str.count`."""
    return int(np.count_nonzero(np.frombuffer(block.encode(errors="replace"), np.uint8) == ord("\n")))


def _checked(block: str, label: str, done: int) -> str:
    """A block without byte order marks, refused if it is not text. `done` lines come before it."""
    if fault := _NOT_TEXT.search(block):
        line = done + block.count("\n", 0, fault.start()) + 1
        raise DataError(
            f"{label}, line {line}: byte 0x{ord(fault[0]) & 0xFF:02X} is not text in this file's encoding. "
            'Save the file as UTF-8, or set its encoding, as in encoding = "windows-1252" or "utf-16-le".'
        )
    return block.replace("\ufeff", "")  # files that were joined have byte order marks within
