"""The gate learns beforehand which files a git command would replace."""

import pytest

from tests.rig.repositories import make_repository, shell
from tools.checkpoints.git.forecast import files_replaced_by_git

ON_OTHER_BRANCH = {"a.txt", "sub/c.txt", "only.txt"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """It has a stashed change to a.txt, an unstaged one to b.txt, and a branch that only a remote has."""
    folder = make_repository(tmp_path_factory.mktemp("repository").resolve())
    shell(folder, "echo stashed > a.txt; git stash -q; echo edited > b.txt")
    shell(folder, "git update-ref refs/remotes/origin/theirs other")
    return folder


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("switch other", ON_OTHER_BRANCH),
        ("switch -", ON_OTHER_BRANCH),
        ("switch theirs", ON_OTHER_BRANCH),
        ("-C sub --no-pager switch -c topic other", ON_OTHER_BRANCH),
        ("merge other", ON_OTHER_BRANCH),
        ("cherry-pick other", ON_OTHER_BRANCH),
        ("reset --hard other", ON_OTHER_BRANCH),
        ("stash", {"b.txt"}),
        ("stash pop", {"a.txt"}),
        ("stash list", set()),
        ("reset other", set()),
        ("checkout other -- a.txt", set()),
        ("log other", set()),
        ("switch no-such-branch", set()),
    ],
)
def test_the_files_that_git_would_replace_are_known_before_it_runs(repository, command, names):
    assert files_replaced_by_git(command.split(), repository) == {repository / name for name in names}
