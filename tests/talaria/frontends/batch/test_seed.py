import os
import subprocess

import pytest

from talaria.frontends.batch.output import OutputFolder
from talaria.frontends.batch.seed_files import copy_seed


@pytest.fixture
def told():
    return []


@pytest.fixture
def copy(tmp_path, told):
    return lambda seed: copy_seed(seed, tmp_path / "root", tmp_path / "out", told.append)


def test_a_worktree_is_cut_off_from_the_users_repository(copy, project, tmp_path, told):
    (project / "file").write_text("given")
    for command in ("init", "add file", "commit -m first", "worktree add ../tree"):
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *command.split()]
        subprocess.run(git, cwd=project, check=True, capture_output=True)
    assert os.listdir(copy(tmp_path / "tree")) == ["file"]
    assert "give a clone" in told[0].detail


@pytest.mark.parametrize(
    ("named", "stays"), [("../.git/modules/part", True), ("../../.git/modules/x", False)]
)
def test_a_submodule_keeps_its_repository_only_if_that_is_copied_too(copy, project, named, stays):
    (project / ".git/modules/part").mkdir(parents=True)
    (project / "part").mkdir()
    (project / "part/.git").write_text(f"gitdir: {named}\n")
    copied = copy(project)
    assert ((copied / "part/.git").exists(), (copied / ".git").is_dir()) == (stays, True)


def test_no_link_leads_back_to_the_original(copy, project, tmp_path):
    (project / "file").write_text("given")
    (project / "links").mkdir()
    given = {"back": project / "file", "near": "../file", "far": tmp_path / "python", "ring": "ring"}
    for name, target in given.items():
        (project / "links" / name).symlink_to(target)
    copied = {link.name: os.readlink(link) for link in (copy(project) / "links").iterdir()}
    assert copied == {"back": "../file", "near": "../file", "far": str(tmp_path / "python"), "ring": "ring"}


def test_another_batchs_answers_are_left_out(copy, project, told):
    (project / "earlier").mkdir()
    OutputFolder(project / "earlier").recover()
    (project / "data").mkdir()
    (project / "data/trajectories.jsonl").touch()
    assert os.listdir(copy(project)) == ["data"]
    assert told[0].title == "--files: earlier is left out"
