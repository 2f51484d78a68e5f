"""After a crash, a file that an undo left halfway must be told apart from one that the user has edited."""

import os

import pytest

from tools.base.git_blob import blob_id
from tools.checkpoints.changes import FileChange, FileVersion
from tools.checkpoints.restore.partial_states import as_left_by_crash

OLD = b"old text\n"
NEW = b"NEW AND LONGER TEXT\n"


class MemoryStore(dict):
    def put(self, contents):
        self.update({blob_id(data): data for data in contents})


def version(data, mode=0o644):
    return FileVersion("file", blob_id(data), mode)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


def write(file, data):
    file.write_bytes(data)
    file.chmod(0o644)


def resumes_from(file, before, after):
    """The version that the rest of the undo expects on disk. Any other counts as the user's edit."""
    store = MemoryStore()
    store.put([OLD, NEW])
    (change,) = as_left_by_crash([FileChange(str(file), before, after)], store, 1_000)
    assert change.after == after
    return change.before


@pytest.mark.parametrize("halfway", [OLD + NEW[9:12], NEW[:4] + OLD[4:] + NEW[9:]], ids=["grown", "begun"])
def test_a_half_written_file_is_ours_only_if_it_had_to_be_written_in_place(file, halfway):
    write(file, halfway)
    assert resumes_from(file, version(OLD), version(NEW)) == version(OLD)

    os.link(file, file.with_name("second name"))
    assert resumes_from(file, version(OLD), version(NEW)) == version(halfway)


@pytest.mark.parametrize("edit", [b"", OLD[:3], OLD + b"mine\n", b"x" * len(NEW)])
def test_an_edit_of_the_users_is_not_taken_for_a_half_written_file(file, edit):
    write(file, edit)
    os.link(file, file.with_name("second name"))

    assert resumes_from(file, version(OLD), version(NEW)) == version(OLD)


def test_a_read_only_file_that_was_made_writable_is_ours(file):
    write(file, OLD)

    assert resumes_from(file, version(OLD, 0o444), version(NEW, 0o444)) == version(OLD)


@pytest.mark.parametrize(("found", "expected"), [(NEW, version(NEW)), (b"mine", None)], ids=["ours", "users"])
def test_a_new_file_is_ours_only_if_it_has_the_planned_content(file, found, expected):
    write(file, found)

    assert resumes_from(file, None, version(NEW, 0o755)) == expected


def test_a_missing_file_was_removed_by_us_only_if_a_folder_was_to_take_its_place(file):
    assert resumes_from(file, version(OLD), FileVersion("folder", mode=0o755)) is None
    assert resumes_from(file, version(OLD), version(NEW)) == version(OLD)
