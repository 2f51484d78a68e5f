from pathlib import Path

import pytest

from agent.base.errors import BadRequestError
from agent.services.unattended.folder_copy import copy_over
from talaria.frontends.evals.tasks import DEFAULT_SUITE, STARTER_SUITE, find_suite, load_suite


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_task_loads_however_it_was_saved(tmp_path, encoding):
    files = {"a/Task.TOML": 'Check = """\r\ntrue\r\nls"""\r\n', "a/PROMPT.md": "Fix the café.\r\nNow.\r\n"}
    write(tmp_path, {name: text.encode(encoding) for name, text in files.items()})
    write(tmp_path, {"a/Files/x": "", "README.md": "", ".git/HEAD": "", "__MACOSX/a": ""})
    [task] = load_suite(tmp_path)
    assert (task.prompt, task.commands.check) == ("Fix the café.\nNow.", "true\nls")
    assert task.files == tmp_path / "a/Files"
    assert load_suite(tmp_path / "a") == [task]


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"task.toml": "check = true"}, "task.toml, key check: Input should be a valid string"),
        ({"task.toml": "chek = 'x'"}, "task.toml, key chek: no such key"),
        ({"task.toml": "\ncheck = x"}, "task.toml: .*line 2"),
        ({"prompt.md": " \n"}, "prompt.md is empty"),
        ({"check/test.py": ""}, "check: the folders of a task are"),
    ],
)
def test_every_wrong_task_is_named_with_its_file_and_cause(tmp_path, files, complaint):
    write(tmp_path / "a", {"task.toml": "check = 'true'", "prompt.md": "Go.", **files})
    write(tmp_path / "b", {"task.toml": "check = 'true'"})
    with pytest.raises(BadRequestError, match=f"a.{complaint}.*\n.*b.prompt.md is missing"):
        load_suite(tmp_path)


def test_patterns_pick_tasks_and_one_that_picks_none_is_refused():
    names = [task.name for task in load_suite(DEFAULT_SUITE, ["SQL-*", "big-file"])]
    assert names == ["big-file", "sql-join-totals", "sql-migration"]
    with pytest.raises(BadRequestError, match="No task matches 'sql'"):
        load_suite(DEFAULT_SUITE, ["big-file", "sql"])


def test_starter_names_the_shipped_suite_unless_the_user_has_such_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_suite(None) == DEFAULT_SUITE
    assert find_suite(Path("starter")) == STARTER_SUITE
    assert find_suite(Path("other/starter")) == Path("other/starter")
    (tmp_path / "starter").mkdir()
    assert find_suite(Path("starter")) == Path("starter")


def test_laying_over_replaces_links_and_writes_nothing_behind_them(tmp_path):
    write(tmp_path, {"checks/a": "new", "checks/in/b": "new", "checks/c": "new", "work/c/x": ""})
    write(tmp_path, {"mine/a": "mine"})
    (tmp_path / "work/a").symlink_to(tmp_path / "mine/a")
    (tmp_path / "work/in").symlink_to(tmp_path / "mine")
    copy_over(tmp_path / "checks", tmp_path / "work")
    assert [(tmp_path / "work" / name).read_text() for name in ("a", "in/b", "c")] == ["new"] * 3
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]
