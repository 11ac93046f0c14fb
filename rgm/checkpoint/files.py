"""Atomic writing of files and folders, and the checksums that detect later damage."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from rgm.errors import RgmError
from rgm.files import replacing, sync_folder, temporary_path

log = logging.getLogger("rgm")

CHECKSUMS = "SHA256SUMS"  # as `sha256sum --check` reads it
RENAME_PAUSES = (0.05, 0.2, 0.75)  # seconds


class CheckpointError(RgmError):
    """A checkpoint that cannot be read or written."""


class Damaged(CheckpointError):
    """A checkpoint that is not as it was written."""


@contextlib.contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn an `OSError`, such as a full disk, into a `CheckpointError` about `target`."""
    try:
        yield
    except OSError as error:
        raise CheckpointError(
            f"cannot write {target}: {error.strerror or error}. What was saved before is whole."
        ) from None


@contextlib.contextmanager
def locked(lock: Path, guarded: Path, flag: str) -> Iterator[None]:
    """Hold the lock file of something that one run at a time may write, and that a `flag` names."""
    with contextlib.ExitStack() as stack:
        try:  # a soft lock would outlive a run that was killed on another host
            stack.enter_context(filelock.FileLock(lock, blocking=False, fallback_to_soft=False))
        except filelock.Timeout:
            raise CheckpointError(f"another run is using {guarded}. Wait, or choose another {flag}.") from None
        except OSError as error:
            if isinstance(error, PermissionError) or error.errno in (errno.EROFS, errno.ENOSPC):
                raise
            log.warning(f"{guarded} cannot be locked ({error.strerror}), so see that no other run uses it.")
        yield


def write_folder(folder: Path, files: Mapping[str, bytes], *, checksums: bool = True) -> None:
    """Write a folder atomically. Whatever was there is replaced only once the new files are on the disk."""
    if checksums:
        listing = b"".join(_checksum_line(name, content) + b"\n" for name, content in files.items())
        files = {**files, CHECKSUMS: listing}
    target = folder.resolve()
    fresh, old = temporary_path(target.parent), temporary_path(target.parent)
    with writing(folder):
        try:
            fresh.mkdir(parents=True)
            for name, content in files.items():
                _write(fresh / name, content)
            sync_folder(fresh)
            if target.exists():  # no system renames over a folder that has files in it
                rename(target, old)
            rename(fresh, target)
            sync_folder(target.parent)
        finally:
            if old.exists() and not target.exists():
                rename(old, target)
            for each in (fresh, old):
                shutil.rmtree(each, ignore_errors=True)


def write_file(file: Path, content: bytes) -> None:
    """Write a file atomically."""
    with writing(file), replacing(file) as fresh:
        fresh.write_bytes(content)


def remove(path: Path) -> None:
    """Delete a file or a folder. A folder is renamed first, so that half of one is never taken for a checkpoint."""
    with writing(path):
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        else:
            shutil.rmtree(rename(path, temporary_path(path.parent)))


def rename(folder: Path, target: Path) -> Path:
    """Give a folder an unused name. Windows refuses while a file in it is open, as a virus scanner briefly has it."""
    for pause in RENAME_PAUSES:
        with contextlib.suppress(PermissionError):
            return folder.rename(target)
        time.sleep(pause)
    return folder.rename(target)


def read(file: Path) -> bytes:
    """A regular file's content. Raises `Damaged` if there is no such file."""
    if not file.is_file():  # a pipe or a device might never end
        raise Damaged(f"{file} is missing")
    try:
        return file.read_bytes()
    except OSError as error:
        raise CheckpointError(f"cannot read {file}: {error.strerror}") from None


def verified(file: Path, content: bytes | None = None) -> bytes:
    """A file's content, checked against its folder's checksums if there are any. Give `content` if it is read."""
    content = read(file) if content is None else content
    listing = file.parent / CHECKSUMS
    if listing.exists() and _checksum_line(file.name, content) not in read(listing).splitlines():
        raise Damaged(
            f"{file} is damaged: its {len(content)} bytes do not match the checksum in {CHECKSUMS}."
            f" If you changed it on purpose, delete {listing}."
        )
    return content


def to_json(value: Any) -> bytes:
    """A value as the content of a JSON file. Arrays become lists."""
    return json.dumps(value, indent=1, default=lambda array: array.tolist()).encode() + b"\n"


def from_json(file: Path, content: bytes) -> dict[str, Any]:
    """Parse a file's content as a JSON object. Raises `Damaged` if it is anything else."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{file} is damaged: it is not JSON ({error})") from None
    if not isinstance(value, dict):
        raise Damaged(f"{file} is damaged: it is not a JSON object")
    return value


def require_known_format(file: Path, version: int, newest: int) -> None:
    """Raise a `CheckpointError` if a file's format version is above the newest that this release reads."""
    if version > newest:
        raise CheckpointError(f"{file} has format version {version}, but this rgm reads up to {newest}. Upgrade rgm.")


@contextlib.contextmanager
def damage_in(file: Path) -> Iterator[None]:
    """Turn any error in interpreting a stored file into `Damaged`."""
    try:
        yield
    except CheckpointError:
        raise
    except RgmError as error:
        raise Damaged(f"{file} is damaged: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise Damaged(f"{file} is damaged: {type(error).__name__}: {error}") from None


def refuse_others(folder: Path, ours: set[str]) -> None:
    """Refuse to replace a folder that holds any file but these."""
    with writing(folder):
        others = sorted({file.name for file in folder.iterdir()} - ours) if folder.exists() else []
    if others:
        raise CheckpointError(f"{folder} holds other files, such as {others[0]!r}. Choose a new or empty folder.")


def _checksum_line(name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {name}".encode()


def _write(file: Path, content: bytes) -> None:
    with file.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
