"""The shell and the environment that commands get: the user's own, with nothing left to wait on a person."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from tools.workspace.folders import Folders

_NO_EDITOR = "sh -c 'echo \"No editor can be opened here: pass the text as an argument.\" >&2; exit 1' --"
NON_INTERACTIVE_VARIABLES = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "AWS_PAGER": "",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": _NO_EDITOR,
    "GIT_SEQUENCE_EDITOR": _NO_EDITOR,  # one that did nothing would let `rebase -i` run unreviewed
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",  # or even `git status` writes
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
}


def command_environment(
    environ: Mapping[str, str], folders: Folders, *, login_path: str, withheld: Iterable[str]
) -> dict[str, str]:
    """`environ` without the `withheld` variables or Talaria's own virtual environment."""
    env = {**environ, **NON_INTERACTIVE_VARIABLES, "PWD": str(folders.cwd)}
    for name in withheld:
        env.pop(name, None)
    search_path = [*env.get("PATH", os.defpath).split(os.pathsep), *login_path.split(os.pathsep)]

    ours = Path(sys.prefix).resolve()
    is_the_projects = any(ours.parent == root.resolve() for root in folders.roots)
    if sys.prefix != sys.base_prefix and not is_the_projects:
        search_path = [folder for folder in search_path if (folders.cwd / folder).resolve().parent != ours]
        if "VIRTUAL_ENV" in env and (folders.cwd / env["VIRTUAL_ENV"]).resolve() == ours:
            del env["VIRTUAL_ENV"]
    env["PATH"] = os.pathsep.join(dict.fromkeys(folder for folder in search_path if folder))
    return env


def find_program(name: str, search_path: str) -> str | None:
    """Like `which`, but never a program that merely lies in the current folder."""
    absolute = [folder for folder in search_path.split(os.pathsep) if os.path.isabs(folder)]
    return shutil.which(name, path=os.pathsep.join(absolute))


def shell_arguments(search_path: str) -> list[str]:
    """The arguments that run the command line which follows them."""
    if sys.platform != "win32":
        return [find_program("bash", search_path) or "/bin/sh", "-c"]
    # A `bash` on Windows's PATH is often the launcher of WSL, which sees other files.
    git = find_program("git", search_path)
    if git and (bash := Path(git).parent.parent / "bin" / "bash.exe").exists():
        return [str(bash), "-c"]
    return [
        find_program("pwsh", search_path) or "powershell.exe",
        "-NoProfile",
        "-NonInteractive",
        "-Command",
    ]
