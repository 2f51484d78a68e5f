"""Searches by running ripgrep, or our own script that prints the same lines."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from tools.errors import ToolError
from tools.shell.processes import python_command
from tools.workspace import Exit, Found, Hit, Query, Sink

Run = Callable[[Sequence[str], Sink], Awaitable[Exit]]

_LINE_CHARS = 300
_MOST_GLOBS = 256


class _EnoughError(Exception):
    """Stops the search."""


class _Collector:
    """Reads `PATH NUL` for a file and `PATH NUL LINE:TEXT newline` for a match. The rest is complaints."""

    def __init__(self, query: Query, globs: list[str]) -> None:
        self.hits: list[Hit] = []
        self.complaints: list[str] = []
        self._query = query
        self._wanted = _matcher(globs)
        self._rest = b""

    async def add(self, data: bytes) -> None:
        *records, self._rest = (self._rest + data).split(b"\n" if self._query.pattern else b"\0")
        for record in records:
            self._take(record)
            if len(self.hits) > self._query.limit:
                raise _EnoughError

    def trouble(self) -> str:
        return "\n".join([*self.complaints[:8], self._rest.decode(errors="replace")]).strip()[:1_000]

    def _take(self, record: bytes) -> None:
        line, text = b"0", b""
        if not self._query.pattern:
            complaint, _, name = record.rpartition(b"\n")
        elif match := re.match(rb"([^\0]*)\0(\d+):(.*)", record, re.DOTALL):
            complaint, name, line, text = b"", *match.groups()
        else:
            complaint, name = record, b""
        if complaint:
            self.complaints.append(complaint.decode(errors="replace"))
        path = Path(os.fsdecode(name))
        if name and self._is_wanted(path):
            shown = text.decode(errors="replace").removesuffix("\r")
            if len(shown) > _LINE_CHARS:
                shown = f"{shown[:_LINE_CHARS]}[cut: the line goes on]"
            self.hits.append(Hit(path, int(line), shown))

    def _is_wanted(self, path: Path) -> bool:
        if path == self._query.path:
            return self._wanted(path.name)
        return path.is_relative_to(self._query.path) and self._wanted(
            path.relative_to(self._query.path).as_posix()
        )


async def search(query: Query, ripgrep: str | None, run: Run) -> Found:
    if query.pattern and ("\0" in query.pattern or "\n" in query.pattern):
        raise ToolError("pattern matches one line at a time, so it cannot hold a newline or NUL.")
    globs = _expand_braces(query.glob.removeprefix("./")) if query.glob else []
    collector = _Collector(query, globs)
    if ripgrep:
        argv = _ripgrep_arguments(ripgrep, query, globs)
    else:
        argv = [
            *python_command(str(Path(__file__).with_name("scan.py"))),
            str(query.path),
            query.pattern or "",
        ]
    try:
        ending = await run(argv, collector.add)
    except _EnoughError:
        return Found(sorted(collector.hits[: query.limit]), cut=True)
    trouble = collector.trouble()
    if ending.code is None:
        trouble = "it took too long. Narrow the path or simplify the pattern."
    elif not collector.hits and "regex" in trouble:
        raise ToolError(f"{trouble}\nPut a backslash before ( ) [ ] {{ }} . * + ? | to match one literally.")
    return Found(sorted(collector.hits), cut=False, trouble=trouble)


def _ripgrep_arguments(ripgrep: str, query: Query, globs: list[str]) -> list[str]:
    argv = [ripgrep, "--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null", "--color=never"]
    # A --glob would override the ignore files, so names are narrowed by a file type and paths by us.
    names = [glob.rpartition("/")[2] for glob in globs]
    if names and all(re.fullmatch(r"[\w*?.-]*\.\w+", name) for name in names) and globs[0][0] != "!":
        argv += [*(f"--type-add=wanted:{name.replace('**', '*')}" for name in names), "--type=wanted"]
    if query.pattern is None:
        return [*argv, "--files", "--", str(query.path)]
    argv += ["--line-number", "--with-filename", "--no-heading", "--crlf", "--engine=auto"]
    argv += [f"--max-columns={4 * _LINE_CHARS + 4}", "--max-columns-preview"]
    return [*argv, f"--regexp={query.pattern}", "--", str(query.path)]


def _expand_braces(glob: str) -> list[str]:
    done, pending = list[str](), [glob]
    while pending:
        candidate = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", candidate):
            pending += [
                candidate[: braces.start()] + part + candidate[braces.end() :]
                for part in braces[1].split(",")
            ]
        elif candidate:
            done.append(candidate)
        if len(done) + len(pending) > _MOST_GLOBS:
            raise ToolError("glob has too many alternatives. Use a simpler one.")
    return done


def _matcher(globs: list[str]) -> Callable[[str], bool]:
    if not globs:
        return lambda _: True
    from pathspec import GitIgnoreSpec  # not needed at start-up

    try:
        return GitIgnoreSpec.from_lines(["*", *globs] if globs[0][0] == "!" else globs).match_file
    except (ValueError, re.error) as error:
        raise ToolError(f"glob is not valid: {error}") from error
