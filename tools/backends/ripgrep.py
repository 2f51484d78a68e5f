"""Builds ripgrep's commands, and reads what it prints, or what our own scripts print in its place."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from tools.base.errors import ToolError
from tools.workspace.interface import CommandExit, SearchHit, SearchQuery, SearchResult, Sink

Run = Callable[[Sequence[str], Sink], Awaitable[CommandExit]]

LARGE_FILE_BYTES = 4 * 1024 * 1024  # each of ripgrep's threads may need three times a file's longest line
SKIP_LARGE_FILES = f"--max-filesize={LARGE_FILE_BYTES}"
TOO_SLOW = "it took too long. Narrow the path or simplify the pattern."

_LINE_CHARS = 300
_MAX_COMPLAINTS = 8
_MAX_RECORD_BYTES = 65_536
_MOST_GLOBS = 256


class _EnoughError(Exception):
    """Stops the search."""


class _Collector:
    """Reads `PATH NUL` for a file and `PATH NUL LINE:TEXT newline` for a match. The rest is complaints."""

    def __init__(self, query: SearchQuery) -> None:
        self.hits: list[SearchHit] = []
        self.complaints: list[str] = []
        self._query = query
        self._is_wanted = path_filter(query)
        self._rest = b""

    async def add(self, data: bytes) -> None:
        *records, rest = (self._rest + data).split(b"\n" if self._query.pattern else b"\0")
        self._rest = rest[:_MAX_RECORD_BYTES]
        for record in records:
            self._take(record)
            if len(self.hits) > self._query.limit:
                raise _EnoughError

    def trouble(self) -> str:
        return "\n".join([*self.complaints, self._rest.decode(errors="replace")]).strip()[:1_000]

    def _take(self, record: bytes) -> None:
        line, text = b"0", b""
        if not self._query.pattern:
            complaint, _, name = record.rpartition(b"\n")
        elif match := re.match(rb"([^\0]*)\0(\d+):(.*)", record, re.DOTALL):
            complaint, name, line, text = b"", *match.groups()
        else:
            complaint, name = record, b""
        if complaint and len(self.complaints) < _MAX_COMPLAINTS:
            self.complaints.append(complaint.decode(errors="replace"))
        path = Path(os.fsdecode(name))
        if name and self._is_wanted(path):
            shown = text.decode(errors="replace").removesuffix("\r")
            if len(shown) > _LINE_CHARS:
                shown = f"{shown[:_LINE_CHARS]}[cut: the line goes on]"
            self.hits.append(SearchHit(path, int(line), shown))


async def collect(query: SearchQuery, argv: Sequence[str], run: Run) -> SearchResult:
    """Run a command that prints as ripgrep does, until it ends or has found enough."""
    if query.pattern and ("\0" in query.pattern or "\n" in query.pattern):
        raise ToolError("pattern matches one line at a time, so it cannot hold a newline or NUL.")
    collector = _Collector(query)
    try:
        ending = await run(argv, collector.add)
    except _EnoughError:
        return SearchResult(sorted(collector.hits[: query.limit]), is_truncated=True)

    said = collector.trouble()
    failure = describe_failure(ending)
    if not failure and not collector.hits and "regex" in said:
        raise ToolError(f"{said}\nPut a backslash before ( ) [ ] {{ }} . * + ? | to match one literally.")
    if ending.code == 2 and not said:
        failure = "it ended with an error, and gave no reason."
    return SearchResult(sorted(collector.hits), is_truncated=False, problem=f"{failure} {said}".strip())


def describe_failure(ending: CommandExit) -> str:
    """Empty if the search ran to its end: with hits (0), with none (1), or with complaints (2)."""
    if ending.code is None:
        return TOO_SLOW
    if ending.code < 0:
        return f"it was killed by signal {-ending.code}."
    return f"it stopped with exit code {ending.code}." if ending.code > 2 else ""


def command(program: str, query: SearchQuery) -> list[str]:
    """All but the paths to search."""
    argv = walk_command(program, query)
    if query.pattern is None:
        return [*argv, "--files"]
    argv += ["--line-number", "--with-filename", "--no-heading", "--crlf", "--engine=auto"]
    argv += [f"--max-columns={4 * _LINE_CHARS + 4}", "--max-columns-preview"]
    return [*argv, f"--regexp={query.pattern}"]


def walk_command(program: str, query: SearchQuery) -> list[str]:
    """The part that says which files to visit."""
    argv = [program, "--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null", "--color=never"]
    argv.append("--no-mmap")  # a mapped file counts whole against the process's memory
    # A --glob would override the ignore files, so names are narrowed by a file type and paths by us.
    globs = _globs_of(query)
    names = [glob.rpartition("/")[2] for glob in globs]
    if names and all(re.fullmatch(r"[\w*?.-]*\.\w+", name) for name in names) and globs[0][0] != "!":
        argv += [*(f"--type-add=wanted:{name.replace('**', '*')}" for name in names), "--type=wanted"]
    return argv


def path_filter(query: SearchQuery) -> Callable[[Path], bool]:
    """Tells whether a file is within the query's path and glob."""
    matches = _matcher(_globs_of(query))

    def is_wanted(path: Path) -> bool:
        if path == query.path:
            return matches(path.name)
        return path.is_relative_to(query.path) and matches(path.relative_to(query.path).as_posix())

    return is_wanted


def _globs_of(query: SearchQuery) -> list[str]:
    return _expand_braces(query.glob.removeprefix("./")) if query.glob else []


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
