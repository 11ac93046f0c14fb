"""The state file: a ZIP archive of a JSON header and three arrays, as docs/reference/formats.md describes."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from rgm import schema
from rgm.checkpoint import files, tensors
from rgm.checkpoint.files import CheckpointError, Damaged
from rgm.files import replacing
from rgm.frames.groups import Group
from rgm.inference.live.fields import encoders_of
from rgm.inference.live.packing import WORD
from rgm.inference.live.store import StateStore
from rgm.ragged.value import Array
from rgm.runtime.parameters import Parameters
from rgm.spec.job import Job
from rgm.version import __version__

FORMAT = 1
HEADER, KEYS, SIZES, STATES = "header.json", "keys", "sizes", "states"
BLOCK = 2**20  # bytes that are read at a time


@dataclass(frozen=True)
class Header:
    """What a state file says beside its states.

    Args:
        model: The model's `fingerprint`.
        parts: The parts of each state, as `Packer.describe` gives them.
        tables: The digests of the latest tables that were fed, each with its number among all tables.
    """

    model: str
    parts: tuple[Mapping[str, Any], ...]
    tables: Mapping[str, int]


def fingerprint(job: Job, parameters: Parameters) -> str:
    """A hash of what gives a state its meaning: the weights, the outputs' ops, and how their inputs are encoded.

    A key that has its default is left out, so a later release that adds one finds the same hash.
    """
    graph, digest = job.graph, hashlib.sha256()
    for name, array in sorted(tensors.of(parameters).items()):
        digest.update(name.encode() + b"\0" + array.tobytes())
    nodes = graph.needed_by(map(graph.layer, graph.outputs))
    ops = sorted({json.dumps([each.layer, each.op.stored_as, _stated(each.op)]) for each in nodes})
    fits = [_stated(each.fit) for _, each in sorted(encoders_of(job, graph.inputs_needed_by(graph.outputs)).items())]
    window = float(job.encoding.format.window_size if job.encoding else 0)
    digest.update(json.dumps([ops, fits, window]).encode())
    return digest.hexdigest()


def _stated(value: Any) -> list[Any]:
    """The attributes of a dataclass, as a checkpoint stores them, that differ from their defaults."""
    stored = schema.write(type(value), value, {Group: [each for each in vars(value).values() if type(each) is Group]})
    return sorted([each.name, stored[each.name]] for each in fields(value) if getattr(value, each.name) != each.default)


def write(path: Path, header: Header, store: StateStore) -> None:
    """Write a state file atomically."""
    stored = {"format": FORMAT, "rgm": __version__, **schema.write(Header, header)}
    with files.writing(path), replacing(path) as fresh, zipfile.ZipFile(fresh, "w") as archive:
        _add(archive, HEADER, [np.frombuffer(files.to_json(stored), np.uint8)])
        _add(archive, KEYS, store.keys())
        _add(archive, SIZES, store.sizes())
        _add(archive, STATES, (block.array for block in store.blocks()))


def _add(archive: zipfile.ZipFile, name: str, arrays: Iterable[Array]) -> None:
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        for array in arrays:
            member.write(array.view(np.uint8).data)


def read(path: Path, ours: Header) -> tuple[Header, StateStore]:
    """Read a state file, which must be of the same model and parts as `ours`."""
    if not path.is_file():
        raise CheckpointError(f"there is no state file {path}")
    try:
        with files.damage_in(path), zipfile.ZipFile(path) as archive:
            header = _checked_header(path, files.from_json(path, archive.read(HEADER)), ours)
            keys, sizes = _array(archive, KEYS, "<i8"), _array(archive, SIZES, "<i4")
            words = _array(archive, STATES, WORD)
    except (zipfile.BadZipFile, EOFError, NotImplementedError, OSError) as error:
        raise Damaged(f"{path} is damaged, or is no state file: {error}") from None
    if len(keys) != len(sizes) or (sizes <= 0).any() or sizes.sum(dtype=np.int64) != len(words):
        raise Damaged(f"{path} is damaged: its keys, sizes and states do not agree")
    return header, StateStore(keys, sizes, words)


def _checked_header(path: Path, stored: Mapping[str, Any], ours: Header) -> Header:
    files.require_known_format(path, stored["format"], FORMAT)
    header: Header = schema.read(Header, {each.name: stored[each.name] for each in fields(Header)}, "header")
    if header.model != ours.model:
        raise CheckpointError(
            f"{path} holds the states of another model: its weights, layers or vocabularies differ."
            " Use the model that wrote it, or start a new state and feed the histories again."
        )
    if header.parts != ours.parts:
        raise CheckpointError(f"{path} was saved for other layers, or for rows that are grouped or ordered otherwise.")
    return header


def _array(archive: zipfile.ZipFile, name: str, dtype: Any) -> Array:
    """A member as an array that owns its memory. Reading to its end checks its CRC."""
    info = archive.getinfo(name)
    if info.file_size != info.compress_size or info.file_size > archive.start_dir:
        raise zipfile.BadZipFile(f"'{name}' is not stored plainly")
    array = np.empty(info.file_size // np.dtype(dtype).itemsize, dtype)
    with archive.open(info) as member:
        for start in range(0, info.file_size, BLOCK):
            array.view(np.uint8)[start : start + BLOCK] = np.frombuffer(member.read(BLOCK), np.uint8)
    return array
