"""What a command's text says that it does with git."""

import re

# Matches the word `git` and any options of its own, and captures the subcommand, as in `git -C app commit`.
_GIT_VERB = re.compile(r"(?<![\w.-])git(?:\.exe)?(?![\w./-])(?:\s+(?:-[cC]\s+\S+|-\S+))*\s*([\w-]*)")
# Matches the commands of GitHub's `gh` that change the local repository.
_GH_CHECKOUT = re.compile(
    r"(?<![\w.-])gh(\.exe)?\s+(co|pr\s+(co|checkout|merge|close)|repo\s+(clone|sync))\b"
)
_VERBS_OF_GH = ["branch", "checkout", "clone", "merge", "pull"]
_READING_VERBS = {"blame", "describe", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"}
_VERBS_THAT_LEAVE_FILES = _READING_VERBS | {"add", "branch", "commit", "fetch", "push", "tag"}


def git_verbs(command: str) -> list[str]:
    """Return the git subcommands in a command line, each as often as it appears."""
    verbs = _GIT_VERB.findall(command)
    return verbs + _VERBS_OF_GH if _GH_CHECKOUT.search(command) else verbs


def may_change_repository(command: str) -> bool:
    return not _READING_VERBS.issuperset(git_verbs(command))


def may_check_out_files(command: str) -> bool:
    """Whether the command line has a git subcommand that can write files in the working tree."""
    return not _VERBS_THAT_LEAVE_FILES.issuperset(git_verbs(command))
