"""Builds ripgrep's commands, and reads what it prints, or what our own scripts print in its place."""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from tools.base.errors import ToolError
from tools.workspace.interface import CommandExit, SearchHit, SearchQuery, SearchResult, Sink

Run = Callable[[Sequence[str], Sink], Awaitable[CommandExit]]

LARGE_FILE_BYTES = 4 * 1024 * 1024  # Each of ripgrep's threads may need three times the longest line.
SKIP_LARGE_FILES = f"--max-filesize={LARGE_FILE_BYTES}"
TOO_SLOW = "it took too long. Narrow the path or simplify the pattern."

_MAX_LINE_CHARS = 300
_MAX_ERRORS = 8
_MAX_RECORD_BYTES = 65_536
_MAX_GLOBS = 256
_MAX_ERROR_CHARS = 1_000
_MAX_LINE_BYTES = 4 * (_MAX_LINE_CHARS + 1)  # This is enough to tell that a line of any characters goes on.
_EXIT_WITH_ERRORS = 2
_MATCH_RECORD = re.compile(rb"([^\0]*)\0(\d+):(.*)", re.DOTALL)  # Captures the path, line number and text.
_NAME_WITH_EXTENSION = re.compile(r"[\w*?.-]*\.\w+")  # A glob such as `*.py`, which a file type can express.
_INNERMOST_BRACES = re.compile(r"\{([^{}]*)\}")


class _LimitReachedError(Exception):
    """Stops a search that has found enough."""


class _HitCollector:
    """Reads `PATH NUL` for a file and `PATH NUL LINE:TEXT newline` for a match. The rest is errors."""

    def __init__(self, query: SearchQuery) -> None:
        self.hits: list[SearchHit] = []
        self.errors: list[str] = []
        self._query = query
        self._is_wanted = path_filter(query)
        self._unfinished = b""

    async def add(self, data: bytes) -> None:
        """Take more of the output. Raises _LimitReachedError once there are more hits than were asked for."""
        separator = b"\n" if self._query.pattern else b"\0"
        *records, rest = (self._unfinished + data).split(separator)
        self._unfinished = rest[:_MAX_RECORD_BYTES]
        for record in records:
            self._read_record(record)
            if len(self.hits) > self._query.limit:
                raise _LimitReachedError

    def error_text(self) -> str:
        """Return what was printed apart from hits."""
        lines = [*self.errors, self._unfinished.decode(errors="replace")]
        return "\n".join(lines).strip()[:_MAX_ERROR_CHARS]

    def _read_record(self, record: bytes) -> None:
        """File one record of the output as a hit or an error."""
        if not self._query.pattern:
            error, _, name = record.rpartition(b"\n")  # Lines of errors may come before a listed name.
            self._add_error(error)
            self._add_hit(name, 0, b"")
        elif match := _MATCH_RECORD.match(record):
            self._add_hit(match[1], int(match[2]), match[3])
        else:
            self._add_error(record)

    def _add_error(self, error: bytes) -> None:
        if error and len(self.errors) < _MAX_ERRORS:
            self.errors.append(error.decode(errors="replace"))

    def _add_hit(self, name: bytes, line_number: int, line: bytes) -> None:
        """Add a hit if the query wants its file, and cut its line if that is long."""
        path = Path(os.fsdecode(name))
        if not name or not self._is_wanted(path):
            return
        text = line.decode(errors="replace").removesuffix("\r")
        if len(text) > _MAX_LINE_CHARS:
            text = f"{text[:_MAX_LINE_CHARS]}[cut: the line goes on]"
        self.hits.append(SearchHit(path, line_number, text))


async def collect(query: SearchQuery, argv: Sequence[str], run: Run) -> SearchResult:
    """Run a command that prints as ripgrep does, until it ends or has found enough."""
    if query.pattern and ("\0" in query.pattern or "\n" in query.pattern):
        raise ToolError("pattern matches one line at a time, so it cannot hold a newline or NUL.")
    collector = _HitCollector(query)
    try:
        command_exit = await run(argv, collector.add)
    except _LimitReachedError:
        return SearchResult(sorted(collector.hits[: query.limit]), is_truncated=True)

    error_text = collector.error_text()
    failure = describe_failure(command_exit)
    if not failure and not collector.hits and "regex" in error_text:
        raise ToolError(
            f"{error_text}\nPut a backslash before ( ) [ ] {{ }} . * + ? | to match one literally."
        )
    if command_exit.code == _EXIT_WITH_ERRORS and not error_text:
        failure = "it ended with an error, and gave no reason."
    return SearchResult(sorted(collector.hits), is_truncated=False, problem=f"{failure} {error_text}".strip())


def describe_failure(command_exit: CommandExit) -> str:
    """Say why a search broke off. Empty if it ended with hits (0), with none (1), or with errors (2)."""
    if command_exit.code is None:
        return TOO_SLOW
    if command_exit.code < 0:
        return f"it was killed by signal {-command_exit.code}."
    return f"it stopped with exit code {command_exit.code}." if command_exit.code > _EXIT_WITH_ERRORS else ""


def command(program: str, query: SearchQuery) -> list[str]:
    """Return ripgrep's command line for `query`, without the paths to search."""
    argv = walk_command(program, query)
    if query.pattern is None:
        return [*argv, "--files"]
    argv += ["--line-number", "--with-filename", "--no-heading", "--crlf", "--engine=auto"]
    argv += [f"--max-columns={_MAX_LINE_BYTES}", "--max-columns-preview"]
    return [*argv, f"--regexp={query.pattern}"]


def walk_command(program: str, query: SearchQuery) -> list[str]:
    """Return the part of ripgrep's command line that says which files to visit."""
    argv = [program, "--no-config", "--hidden", "--no-require-git", "--glob=!.git", "--null", "--color=never"]
    argv.append("--no-mmap")  # A mapped file counts whole against the process's memory.
    # A --glob would override the ignore files, so names are narrowed by a file type and paths by us.
    globs = _query_globs(query)
    names = [glob.rpartition("/")[2] for glob in globs]
    if globs and not _is_exclusion(globs) and all(_NAME_WITH_EXTENSION.fullmatch(name) for name in names):
        argv += [f"--type-add=wanted:{name.replace('**', '*')}" for name in names]
        argv.append("--type=wanted")
    return argv


def path_filter(query: SearchQuery) -> Callable[[Path], bool]:
    """Return a function that tells whether a file is within the query's path and glob."""
    matches = _glob_matcher(_query_globs(query))

    def is_wanted(path: Path) -> bool:
        if path == query.path:
            return matches(path.name)
        return path.is_relative_to(query.path) and matches(path.relative_to(query.path).as_posix())

    return is_wanted


def _query_globs(query: SearchQuery) -> list[str]:
    return _expand_braces(query.glob.removeprefix("./")) if query.glob else []


def _is_exclusion(globs: list[str]) -> bool:
    """Whether the globs say which files to leave out, as `!*.lock` does."""
    return globs[0].startswith("!")


def _expand_braces(glob: str) -> list[str]:
    """Turn `*.{c,h}` into `*.c` and `*.h`. Raises ToolError if that gives too many globs."""
    expanded: list[str] = []
    pending = [glob]
    while pending:
        candidate = pending.pop()
        if braces := _INNERMOST_BRACES.search(candidate):
            before = candidate[: braces.start()]
            after = candidate[braces.end() :]
            pending += [before + choice + after for choice in braces[1].split(",")]
        elif candidate:
            expanded.append(candidate)
        if len(expanded) + len(pending) > _MAX_GLOBS:
            raise ToolError("glob has too many alternatives. Use a simpler one.")
    return expanded


def _glob_matcher(globs: list[str]) -> Callable[[str], bool]:
    """Return a function that tells whether a relative path matches the globs, read as in a .gitignore."""
    if not globs:
        return lambda _: True
    from pathspec import GitIgnoreSpec  # It is not needed at start-up.

    lines = ["*", *globs] if _is_exclusion(globs) else globs
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except (ValueError, re.error) as error:
        raise ToolError(f"glob is not valid: {error}") from error
