"""Searches this machine's files with ripgrep, and with `search_script.py` where it is missing or unfit.

Ripgrep holds each line whole in memory, reads no legacy encoding and no UTF-16 without a BOM, and ends no
line at a lone carriage return.
"""

import asyncio
import codecs
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tools.backends import ripgrep
from tools.base.cancellation import run_stoppable_in_thread
from tools.base.encoding_detection import detect_encoding, has_early_nul
from tools.base.errors import ToolError
from tools.process.python_command import python_command
from tools.workspace.interface import SearchQuery, SearchResult

TIMEOUT_S = 60

_START_BYTES = 8_192
_BLOCK_BYTES = 1024 * 1024
_PATHS_PER_COMMAND = 100
# Lists the files with a line that is not UTF-8, since a dot matches only valid UTF-8.
_LIST_NOT_UTF8 = ("--files-with-matches", "--invert-match", "--regexp=^.*$")
# Lists the files in which ASCII characters alternate with NUL bytes.
_LIST_MAYBE_UTF16 = ("--files-with-matches", "--text", r"--regexp=(?:[ -~]\x00){4}")


async def search(query: SearchQuery, program: str | None, run: ripgrep.Run) -> SearchResult:
    """List files, or search their lines. `program` is ripgrep, if it is installed."""
    if program is None:
        return await ripgrep.collect(query, [*_script_command(query), str(query.path)], run)
    if query.pattern is None:
        return await ripgrep.collect(query, [*ripgrep.command(program, query), "--", str(query.path)], run)
    return await _ContentSearch(query, program, run).run()


class _ContentSearch:
    """One search of files' lines, in which ripgrep gets the files that suit it and our script the others."""

    def __init__(self, query: SearchQuery, program: str, run: ripgrep.Run) -> None:
        self._query = query
        self._program = program
        self._run = run
        self._result = SearchResult([], is_truncated=False)

    async def run(self) -> SearchResult:
        """Search small files with ripgrep, then large ones that suit it, and the rest with our script."""
        path = self._query.path
        command = ripgrep.command(self._program, self._query)
        has_small_files = not await asyncio.to_thread(_is_large_file, path)
        if has_small_files:
            await self._search_paths([*command, ripgrep.SKIP_LARGE_FILES, "--"], [path])

        for_ripgrep, for_script = await self._large_files()
        await self._search_paths([*command, "--"], for_ripgrep)

        # A replacement character or a carriage return in a hit shows that ripgrep has misread its file.
        for_script += [hit.path for hit in self._result.hits if "\ufffd" in hit.text or "\r" in hit.text]
        if has_small_files:
            for_script += await self._small_files_in_other_encodings()
        try:
            await self._search_paths(
                _script_command(self._query), sorted(set(for_script)), is_second_pass=True
            )
        except ToolError:
            self._add_problem(f"{for_script[0]} can be searched only with a pattern that Python's re takes.")
        return self._result

    async def _small_files_in_other_encodings(self) -> list[Path]:
        """Return the small files in which ripgrep may have missed a match, because they are not UTF-8."""
        paths = []
        # Legacy encodings agree with UTF-8 on ASCII, so they are not sought once an ASCII pattern has hits.
        if not self._result.hits or not (self._query.pattern or "").isascii():
            paths += await self._list_files([*_LIST_NOT_UTF8, ripgrep.SKIP_LARGE_FILES], lambda _: True)
        paths += await self._list_files([*_LIST_MAYBE_UTF16, ripgrep.SKIP_LARGE_FILES], _is_text)
        return paths

    async def _search_paths(
        self, command: list[str], paths: Sequence[Path], *, is_second_pass: bool = False
    ) -> None:
        """Run `command` on `paths` and add its hits, which replace any earlier hits in the same files."""
        for start in range(0, len(paths), _PATHS_PER_COMMAND):
            if self._result.is_truncated and not is_second_pass:
                return
            names = map(str, paths[start : start + _PATHS_PER_COMMAND])
            new = await ripgrep.collect(self._query, [*command, *names], self._run)

            searched_again = {hit.path for hit in new.hits}
            earlier_hits = [hit for hit in self._result.hits if hit.path not in searched_again]
            hits = sorted([*earlier_hits, *new.hits])
            is_truncated = self._result.is_truncated or new.is_truncated or len(hits) > self._query.limit
            self._result = replace(self._result, hits=hits[: self._query.limit], is_truncated=is_truncated)
            self._add_problem(new.problem)

    async def _large_files(self) -> tuple[list[Path], list[Path]]:
        """Return the query's large text files: those that ripgrep can search, and those that it cannot."""
        paths = await self._list_files(["--files"], _is_large_file)
        if not paths:
            return [], []
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await run_stoppable_in_thread(partial(_split_by_search_tool, paths))
        except TimeoutError:
            self._add_problem(ripgrep.TOO_SLOW)
            return [], []

    async def _list_files(self, options: Sequence[str], keep: Callable[[bytes], bool]) -> list[Path]:
        """Return the files that ripgrep lists with these options, if the blocking `keep` agrees."""
        if self._result.is_truncated:
            return []
        kept: list[bytes] = []
        rest = b""

        async def collect_names(data: bytes) -> None:
            nonlocal rest
            *names, rest = (rest + data).split(b"\0")
            kept.extend(await asyncio.to_thread(lambda: list(filter(keep, names))))

        walk = ripgrep.walk_command(self._program, self._query)
        command_exit = await self._run(
            [*walk, "--no-messages", *options, "--", str(self._query.path)], collect_names
        )
        self._add_problem(ripgrep.describe_failure(command_exit))

        is_wanted = ripgrep.path_filter(self._query)
        paths = [Path(os.fsdecode(name)) for name in kept]
        return [path for path in paths if is_wanted(path)]

    def _add_problem(self, problem: str) -> None:
        if problem not in self._result.problem:
            self._result = replace(self._result, problem=f"{self._result.problem}\n{problem}".strip())


def _script_command(query: SearchQuery) -> list[str]:
    return [*python_command(str(Path(__file__).with_name("search_script.py"))), query.pattern or ""]


def _is_large_file(path: Path | bytes) -> bool:
    with suppress(OSError):
        return os.path.getsize(path) > ripgrep.LARGE_FILE_BYTES and os.path.isfile(path)
    return False


def _split_by_search_tool(
    paths: list[Path], should_stop: Callable[[], bool]
) -> tuple[list[Path], list[Path]]:
    """Return the files that ripgrep can search, and those that need our script. Binaries are in neither."""
    for_ripgrep = []
    for_script = []
    for path in paths:
        try:
            if not _is_text(path):
                continue
            suits_ripgrep = _is_utf8_with_short_lines(path, should_stop)
        except OSError:  # Ripgrep will say why it cannot be read.
            suits_ripgrep = True
        if suits_ripgrep:
            for_ripgrep.append(path)
        else:
            for_script.append(path)
    return for_ripgrep, for_script


def _is_text(path: Path | bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return detect_encoding(file.read(_START_BYTES), is_whole=False) is not None
    except OSError:  # The search will say why it cannot be read.
        return True


def _is_utf8_with_short_lines(path: Path, should_stop: Callable[[], bool]) -> bool:
    """Whether the file is valid UTF-8, with a newline in every block. `should_stop` ends the check early."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if should_stop():
                break
            if has_early_nul(block):
                return False
            if len(block) == _BLOCK_BYTES and b"\n" not in block:
                return False
            try:
                decoder.decode(block)
            except UnicodeDecodeError:
                return False
    return True
