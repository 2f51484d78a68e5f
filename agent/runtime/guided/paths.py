"""Lists the paths that exist, so that a guided model cannot invent one."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from agent.transcript.messages import Message, ToolMessage, UserMessage
from sessions.ledger.values import Text
from tools.base.errors import ToolError
from tools.workspace.interface import SearchQuery, Workspace

_MAX_LISTED_FILES = 20_000
_MAX_FILES = 200  # A server's grammar gets slow with many more alternatives.
_MAX_FOLDERS = 50
_MAX_WORDS_TRIED = 30
# A run of the characters that paths are made of, perhaps after a Windows drive letter.
_WORD = re.compile(r"(?:\b[A-Za-z]:[/\\])?[\w.~/\\@+-]+")
# A short text in quotes or backticks, which may be a path with spaces.
_QUOTED = re.compile(r"[\"'`]([^\"'`\n]{1,300})[\"'`]")


async def project_files(workspace: Workspace) -> list[Path]:
    """The workspace's files that git does not ignore, the shallowest first."""
    files: list[Path] = []
    for root in workspace.folders.roots:
        with suppress(ToolError, OSError):
            found = await workspace.search(
                SearchQuery(root, pattern=None, glob=None, limit=_MAX_LISTED_FILES)
            )
            files += [hit.path for hit in found.hits]
    return sorted(files, key=lambda path: (len(path.parts), path))


async def readable_paths(
    files: Sequence[Path],
    messages: Sequence[Message],
    workspace: Workspace,
    may_read_unasked: Callable[[Path], bool],
) -> list[str]:
    """The files and folders that the model may choose to read.

    In a large project, those that were mentioned come first. A path that needs approval, such as a file of
    secrets, is listed only if the user named it.
    """
    user_text = "\n".join(_message_text(message) for message in messages if isinstance(message, UserMessage))
    results = [message.text for message in messages if isinstance(message, ToolMessage)]
    named_by_user = await _existing_paths(_path_words(user_text), workspace)
    named_by_result = await _existing_paths(_path_words(results[-1]), workspace) if results else []

    chosen = _mentioned_first(files, "\n".join([user_text, *results]))[:_MAX_FILES]
    folders = {path.parent for path in files if path.parent != workspace.folders.cwd}
    shallowest = sorted(folders, key=lambda path: (len(path.parts), path))[:_MAX_FOLDERS]

    paths = [*named_by_user, *filter(may_read_unasked, [*named_by_result, *chosen, *shallowest])]
    return list(dict.fromkeys(map(workspace.folders.display_name, paths)))


def _mentioned_first(files: Sequence[Path], text: str) -> list[Path]:
    """Sort `files` so that those whose names occur in `text` come first, the latest mention leading."""
    names = [word.rstrip(".").replace("\\", "/").rpartition("/")[2] for word in _WORD.findall(text)]
    last_mention = {name: number for number, name in enumerate(names, 1)}

    def rank(path: Path) -> int:
        last_word = path.name.rpartition(" ")[2]  # A name with spaces is known by its last word.
        return -last_mention.get(last_word, 0)

    return sorted(files, key=rank)


def _path_words(text: str) -> list[str]:
    """The words that look like a path, the last first."""
    words = [word.rstrip(".") for word in _WORD.findall(text)] + _QUOTED.findall(text)
    like_paths = [word for word in reversed(words) if re.search(r"[./\\]", word)]
    return list(dict.fromkeys(like_paths))[:_MAX_WORDS_TRIED]


async def _existing_paths(words: Sequence[str], workspace: Workspace) -> list[Path]:
    """The paths among `words` that exist."""
    paths = []
    for word in words:
        if word.startswith(("//", "\\\\")):  # Windows would take this part of a URL for a network share.
            continue
        with suppress(ToolError, OSError, ValueError):
            path = await workspace.locate(word)
            if await workspace.stat(path):
                paths.append(path)
    return paths


def _message_text(message: UserMessage) -> str:
    return "\n".join(part.text for part in message.parts if isinstance(part, Text))
