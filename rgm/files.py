"""Replacing a file only once its new content is whole."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]
UNFINISHED = ".unfinished-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give an empty temporary file, which is flushed and renamed to `path` if the block ends without an error.

    A symbolic link is followed, and an existing file keeps its permissions. A pipe, a device or a descriptor such as
    /dev/stdout cannot be replaced, so it is given as it is. An `OSError` in writing names `path`.

    Args:
        path: The file to write. Its folder must exist.

    Example:
        with replacing(config) as fresh:
            fresh.write_text(text, "utf-8")
    """
    target = fresh = Path(os.path.realpath(path))
    try:
        if _is_stream(path):
            yield path
            return
        if target.exists():
            target.open("ab").close()  # a rename would also replace a file that is write-protected
        is_folder_read_only = target.exists() and not os.access(target.parent, os.W_OK)
        fresh = temporary_path(Path(tempfile.gettempdir()) if is_folder_read_only else target.parent)
        fresh.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        try:
            yield fresh
            _put_in_place(fresh, target)
        finally:
            fresh.unlink(missing_ok=True)
    except OSError as error:
        if error.errno and error.filename in (None, fresh, str(fresh), str(target)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def temporary_path(folder: Path) -> Path:
    """An unused, hidden name in a folder, for something that is not yet whole."""
    return folder / f"{UNFINISHED}{uuid.uuid4().hex}"


def sync_folder(folder: Path) -> None:
    """Flush a folder's names to the disk, where the system allows it. Windows and some file systems do not."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _is_stream(path: Path) -> bool:
    """Whether a path leads to anything but a regular file, or to one through a process's open descriptor."""
    with suppress(FileNotFoundError):
        path.stat()  # raises on a loop of links
    folder = path.parent.resolve()
    if folder == Path("/dev/fd") or folder.match("/proc/*/fd"):
        return True
    return _is_stream(folder / path.readlink()) if path.is_symlink() else path.exists() and not path.is_file()


def _put_in_place(fresh: Path, target: Path) -> None:
    with fresh.open("ab") as stream:
        os.fsync(stream.fileno())
    with suppress(FileNotFoundError, PermissionError):  # a new file, or a file system without permissions
        shutil.copymode(target, fresh)
    try:
        fresh.replace(target)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EXDEV):
            raise
        # The name is fixed: the file is a mount point, is in another's folder, or on Windows is open elsewhere.
        shutil.copyfile(fresh, target)
    sync_folder(target.parent)
