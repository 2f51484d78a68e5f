"""`/` completes to a command and `@` to a file, which is then attached."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from pathlib import Path

from talaria.frontends.chat.lines import shown
from talaria.frontends.chat.transcript import Json
from tools.backends.search_script import files_under

_MOST_OFFERS = 100
_MOST_FILES = 50_000
_LISTING_S = 2
_BEGUN = re.compile(r'\A/[\w:.-]*\Z|(?<!\S)@(?:"[^"\n]*|[^\s"]*)\Z')
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


@dataclass(frozen=True)
class Offer:
    text: str  # that takes the place of the word
    about: str = ""


def begun_word(before_cursor: str) -> str:
    return match[0] if (match := _BEGUN.search(before_cursor)) else ""


def command_offers(word: str, commands: Iterable[Json]) -> list[Offer]:
    about = {
        each["name"]: f"{each.get('input', {}).get('hint', '')}  {each['description']}".strip()
        for each in commands
    }
    typed = word[1:].lower()
    names = [name for name in about if typed in name.lower()]
    names.sort(key=lambda name: (name != typed, not name.startswith(typed)))
    return [Offer(f"/{name}", about[name]) for name in names]


def file_offers(word: str, files: Sequence[str]) -> list[Offer]:
    typed = word[1:].lstrip('"').lower()

    def rank(path: str) -> tuple[bool, bool, bool, int, str]:
        lower = path.lower()
        name = lower.rpartition("/")[2]
        return lower != typed, not name.startswith(typed), typed not in name, path.count("/"), lower

    best = nsmallest(_MOST_OFFERS, (path for path in files if typed in path.lower()), key=rank)
    return [Offer(f'@"{path}"' if re.search(r"\s", path) else f"@{path}") for path in best]


def list_files(cwd: str) -> list[str]:
    """Without what git ignores. Of a huge folder, those that are found in a moment."""
    files, deadline = [], time.monotonic() + _LISTING_S
    for path in files_under(Path(cwd)):
        name = path.relative_to(cwd).as_posix()
        if shown(name) == name and not re.search('["\n]', name):
            files.append(name)
        if len(files) == _MOST_FILES or time.monotonic() > deadline:
            break
    return files


def links_in(text: str, cwd: str) -> list[Json]:
    """A block for each `@path` that exists. Any other `@` is only text."""
    links = {}
    for quoted, bare in _MENTION.findall(text):
        for name in filter(None, (quoted, bare, bare.rstrip(".,:;!?)"))):
            path = os.path.abspath(os.path.join(cwd, Path.home() / name[2:] if name[:2] == "~/" else name))
            if os.path.exists(path):
                links[path] = {"type": "resource_link", "uri": Path(path).as_uri(), "name": name}
                break
    return list(links.values())
