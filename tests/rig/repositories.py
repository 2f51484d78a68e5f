"""Small git repositories, and what their user sees of them."""

import os
import subprocess

_SETUP = """
git init -q -b main; git config user.name User; git config user.email user@example.com
mkdir sub; echo one > a.txt; echo two > b.txt; echo three > sub/c.txt; git add .; git commit -qm first
git switch -qc other; echo uno > a.txt; echo tres > sub/c.txt; echo only > only.txt
git add .; git commit -qm second; git switch -q main
"""
_VIEW = """
git status; git status --porcelain=2 --branch; git for-each-ref refs/heads refs/tags; git stash list
git ls-files --stage; git branch -vv
"""


def shell(folder, script):
    """Runs `script` as the user would in a terminal, and returns what it prints."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    result = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def make_repository(folder):
    """It is on `main`. The branch `other` is one commit ahead, and changes, adds and keeps files."""
    folder.mkdir(exist_ok=True)
    shell(folder, _SETUP)
    return folder


def git_view(folder):
    return shell(folder, _VIEW)
