"""A file is replaced only once its new content is whole."""

import errno
import os
import stat
from pathlib import Path

import pytest

from rgm.files import replacing

as_a_user = pytest.mark.skipif(os.geteuid() == 0, reason="root may write anything")


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes.txt").write_text("old")
    return tmp_path / "notes.txt"


def write(path, text="new"):
    with replacing(path) as fresh:
        fresh.write_text(text)


def test_the_old_content_stands_until_the_block_ends(notes):
    notes.chmod(0o640)
    with replacing(notes) as fresh:
        fresh.write_text("new")
        assert notes.read_text() == "old"
    assert (notes.read_text(), stat.S_IMODE(notes.stat().st_mode)) == ("new", 0o640)
    assert list(notes.parent.iterdir()) == [notes]


def test_a_new_file_has_the_usual_permissions(notes):
    write(notes.with_name("other"))
    assert notes.with_name("other").stat().st_mode == notes.stat().st_mode


def test_a_failed_write_names_the_file_and_leaves_it_whole(notes):
    with pytest.raises(OSError, match=r"No space.*notes\.txt"), replacing(notes) as fresh:
        fresh.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert notes.read_text() == "old"
    assert list(notes.parent.iterdir()) == [notes]


def test_an_error_about_another_file_keeps_its_name(notes):
    with pytest.raises(FileNotFoundError, match="absent"), replacing(notes):
        notes.with_name("absent").read_text()


@pytest.mark.parametrize("name", ["absent/notes.txt", "folder", "loop"])
def test_a_path_that_cannot_be_a_file_is_named(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError) as raised:
        write(tmp_path / name)
    assert raised.value.filename == str(tmp_path / name)


def test_a_link_is_followed(notes):
    link = notes.with_name("link")
    link.symlink_to(notes.name)
    write(link)
    assert link.is_symlink() and notes.read_text() == "new"


def test_devices_and_descriptors_are_written_in_place(notes):
    with notes.open() as held:
        write(Path(f"/dev/fd/{held.fileno()}"))
        assert os.path.samestat(os.fstat(held.fileno()), notes.stat())
    with replacing(Path(os.devnull)) as fresh:
        assert fresh == Path(os.devnull)


@as_a_user
def test_a_write_protected_file_is_refused(notes):
    notes.chmod(0o444)
    with pytest.raises(PermissionError, match=r"notes\.txt"):
        write(notes)
    assert notes.read_text() == "old"


@as_a_user
def test_a_file_in_a_write_protected_folder_is_written_once_whole(notes):
    notes.parent.chmod(0o555)
    with replacing(notes) as fresh:
        fresh.write_text("new")
        assert notes.read_text() == "old"
    notes.parent.chmod(0o755)
    assert notes.read_text() == "new"
