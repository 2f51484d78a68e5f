"""What a command's text says that it does with git."""

import re

_GIT_VERB = re.compile(r"(?<![\w.-])git(?:\.exe)?(?![\w./-])(?:\s+(?:-[cC]\s+\S+|-\S+))*\s*([\w-]*)")
_GH_CHECKOUT = re.compile(
    r"(?<![\w.-])gh(\.exe)?\s+(co|pr\s+(co|checkout|merge|close)|repo\s+(clone|sync))\b"
)
_VERBS_OF_GH = ["branch", "checkout", "clone", "merge", "pull"]
_READING_VERBS = {"blame", "describe", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"}
_VERBS_THAT_LEAVE_FILES = _READING_VERBS | {"add", "branch", "commit", "fetch", "push", "tag"}


def git_verbs(command: str) -> list[str]:
    """Each as often as it appears."""
    verbs = _GIT_VERB.findall(command)
    return verbs + _VERBS_OF_GH if _GH_CHECKOUT.search(command) else verbs


def may_change_repository(command: str) -> bool:
    return not _READING_VERBS.issuperset(git_verbs(command))


def may_check_out_files(command: str) -> bool:
    return not _VERBS_THAT_LEAVE_FILES.issuperset(git_verbs(command))
