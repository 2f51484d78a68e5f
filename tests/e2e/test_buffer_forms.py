"""Editors give the same file in different forms, and none of those is unsaved text."""

import subprocess

import pytest

from tests.rig.editor import FILES
from tests.rig.model_server import call, say


@pytest.fixture
def use(editor, model, project):
    editor.open(project, FILES, mode="full")

    def use(tool, **arguments):
        model.play(call(tool, **arguments), say("ok"))
        editor.prompt("go")
        return model.results()[-1]

    return use


def without_last_newline(text):
    return text.removesuffix("\n")


@pytest.mark.parametrize(
    ("data", "serves"),
    [
        (b"one\ntwo\n", without_last_newline),
        (b"one\r\ntwo\r\n", without_last_newline),
        (b"one\ncaf\xe9\n", without_last_newline),
        (b"one\ntwo\n\n\n", str.rstrip),
        (b"one\ntwo", lambda text: f"{text}\n"),
        (b"one\nstray\rreturn\n", str),
    ],
    ids=["dropped", "dropped CRLF", "dropped in cp1252", "all dropped", "added", "stray CR"],
)
def test_an_edit_keeps_the_line_endings_that_the_editor_alters(use, editor, project, data, serves):
    (project / "a.txt").write_bytes(data)
    editor.serves = serves

    assert "editor" not in use("read_file", path="a.txt")
    assert "editor" not in use("edit_file", path="a.txt", old_text="one", new_text="1")

    assert (project / "a.txt").read_bytes() == data.replace(b"one", b"1")


def test_the_last_newline_is_kept_along_with_unsaved_text(use, editor, project):
    (project / "a.txt").write_text("one\n")
    editor.buffers[project / "a.txt"] = "one\ntyped\n"
    editor.serves = without_last_newline

    assert "editor" not in use("edit_file", path="a.txt", old_text="one", new_text="1")

    assert (project / "a.txt").read_text() == "1\ntyped\n"


def test_a_new_folder_is_made_for_an_editor_that_cannot_and_undo_removes_it(use, editor, project):
    editor.makes_folders = False

    assert use("write_file", path="new/deep/a.txt", content="one\n") == "Created new/deep/a.txt."
    assert (project / "new/deep/a.txt").read_text() == "one\n"

    editor.prompt("/undo")
    assert list(project.iterdir()) == []


def test_a_buffer_that_holds_an_earlier_version_does_not_bring_it_back(use, editor, project):
    (project / "a.txt").write_text("one\nremoved since\n")
    subprocess.run("git init -q && git add a.txt", shell=True, cwd=project, check=True)
    editor.buffers[project / "a.txt"] = "one\nremoved since\n"
    (project / "a.txt").write_text("one\n")

    assert "save or reload" in use("edit_file", path="a.txt", old_text="one", new_text="1")
    assert (project / "a.txt").read_text() == "one\n"


def test_a_search_names_the_files_whose_unsaved_text_it_did_not_see(use, editor, project):
    (project / "a.txt").write_text("one\n")
    editor.buffers[project / "a.txt"] = "one\nneedle\n"
    use("read_file", path="a.txt")

    assert use("search", pattern="needle").endswith("[Unsaved text was not searched. Read it in: a.txt]")


@pytest.mark.thorough
def test_undo_brings_back_unsaved_text_in_the_encoding_that_it_was_read_in(use, editor, project):
    file = project / "a.txt"
    file.write_bytes("błąd\n".encode("cp852"))
    editor.buffers[file], editor.saves = "błąd\nunsaved\n", False
    use("read_file", path="a.txt", encoding="cp852")
    use("edit_file", path="a.txt", old_text="unsaved", new_text="replaced")

    editor.prompt("/undo")

    assert editor.buffers[file] == "błąd\nunsaved\n"


@pytest.mark.thorough
def test_a_new_file_that_the_editor_has_not_saved_keeps_its_last_newline(use, editor, project):
    editor.serves = without_last_newline
    editor.saves = False

    assert "reformatted" not in use("write_file", path="a.txt", content="one\ntwo\n")
    use("edit_file", path="a.txt", old_text="one", new_text="1")

    assert editor.buffers[project / "a.txt"] == "1\ntwo\n"
