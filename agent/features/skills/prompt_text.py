"""What the model is told of skills and command files."""

import re
from collections.abc import Sequence
from itertools import islice

from agent.features.skills.bundle import walk_files
from agent.features.skills.document import shorten
from agent.features.skills.folders import is_secret_name
from agent.features.skills.library import Skill
from tools.workspace.path_kinds import PathClassifier

_LEAD = "Skills. When a task fits one, load it with the skill tool first, and follow it:"
_LEFT_OUT = "{:,} more are not listed. To find one, call skill with words for the task."
_DESCRIPTION_CHARS = (1024, 500, 250, 120)
_MOST_LISTED, _MOST_FOUND = 60, 20
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_PLACEHOLDER = re.compile(r"\$ARGUMENTS(?:\[(\d{1,3})\]|\b)|\$(\d)(?!\w|[.,]\d)")
_NOT_RUN = "No command written as !`command` above has been run. Run those whose output you need."


def menu(skills: Sequence[Skill], most_bytes: int) -> tuple[str, list[str]]:
    """For the prompt, and the names that it has no room for. Descriptions are cut before any is left out."""
    for most in _DESCRIPTION_CHARS:
        lines = [_line(skill, most) for skill in skills]
        if len((text := "\n".join([_LEAD, *lines])).encode()) <= most_bytes:
            return text * bool(skills), []
    room, shown = most_bytes - len(_LEAD) - len(_LEFT_OUT) - 2, []
    for line in lines:
        if (room := room - len(line.encode()) - 1) >= 0:
            shown.append(line)
    left_out = [skill.name for skill in skills[len(shown) :]]
    return "\n".join([_LEAD, *shown, _LEFT_OUT.format(len(left_out))]), left_out


def matches(skills: Sequence[Skill], query: str) -> list[str]:
    """The best first. A rare word counts for more."""
    texts = [f"{skill.name} {skill.document.description}".lower() for skill in skills]
    words = set(re.findall(r"[^\W_]{2,}", query[:500].lower()))
    worth = {word: 1 / max(sum(word in text for text in texts), 1) for word in words}
    scores = [sum(worth[word] for word in words if word in text) for text in texts]
    best = sorted(range(len(skills)), key=lambda place: -scores[place])[:_MOST_FOUND]
    return [_line(skills[place], 250) for place in best if scores[place]]


def files_of(skill: Skill, places: PathClassifier) -> list[str]:
    """This blocks."""
    return [
        name.encode(errors="replace").decode()
        for name, entry in islice(walk_files(skill.folder), 2_000)
        if entry.is_file(follow_symlinks=False)
        and name != skill.path.name
        and not any(is_secret_name(part, places) for part in name.split("/"))
    ]


def text_of(skill: Skill, places: PathClassifier, *, is_local: bool, argument: str | None = None) -> str:
    """`argument` is what followed its slash command. This blocks."""
    document, is_skill = skill.document, skill.source.kind == "skill"
    body = re.sub(r"\$\{CLAUDE_SKILL_DIR\}|\{baseDir\}", lambda _: str(skill.folder), document.body)
    body, rest = body or document.description, ""
    if argument is not None:
        body, rest = _filled(body, argument, is_numbered=not is_skill or bool(document.hint))
    parts = [body, _NOT_RUN * bool(re.search(r"(?<!\S)!`|```!", document.body))]
    if is_skill:
        lead = "Follow the" if argument is not None else "The"
        needs = f"It needs: {document.needs}" * bool(document.needs)
        where = _whereabouts(skill, files_of(skill, places), is_local)
        parts = [f"{lead} skill {skill.name}:", *parts, needs, where]
    return "\n\n".join(filter(None, [*parts, f"The user adds: {rest}" * bool(rest)]))


def _whereabouts(skill: Skill, files: Sequence[str], is_local: bool) -> str:
    where = f"The skill's folder, from which its relative paths start, is {skill.folder}."
    if not files:
        return where
    if not is_local:
        where += (
            " That is on the user's machine, not where your tools work. Read a file with skill's `file`, "
            "and write a script into the workspace to run it."
        )
    more = f"\nand {len(files) - _MOST_LISTED:,} more" * (len(files) > _MOST_LISTED)
    return "\n".join([f"{where} It also holds:", *files[:_MOST_LISTED]]) + more


def _filled(body: str, argument: str, *, is_numbered: bool) -> tuple[str, str]:
    """Also returns `argument`, unless all of it has found a place."""
    words = ["".join(groups) for groups in _WORD.findall(argument)]
    unused = set(range(len(words)))
    prose = re.sub(r"(?s)```.*?```", "", body)
    first = 0 if any(match[2] == "0" for match in _PLACEHOLDER.finditer(prose)) else 1

    def fill(match: re.Match[str]) -> str:
        if match[0] == "$ARGUMENTS":
            unused.clear()
            return argument
        place = int(match[1]) if match[1] else int(match[2]) - first
        if not (match[1] or is_numbered) or not 0 <= place < len(words):
            return match[0]  # it may be part of a shell script
        unused.discard(place)
        return words[place]

    return _PLACEHOLDER.sub(fill, body), argument * bool(unused)


def _line(skill: Skill, most: int) -> str:
    return f"- {skill.name}: {shorten(skill.document.description, most)}"
