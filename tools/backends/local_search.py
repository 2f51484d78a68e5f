"""Searches this machine's files with ripgrep, and with `scan.py` where ripgrep is missing or unfit.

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
_LIST_NOT_UTF8 = ("--files-with-matches", "--invert-match", "--regexp=^.*$")  # a dot matches only valid UTF-8
_LIST_MAYBE_UTF16 = ("--files-with-matches", "--text", r"--regexp=(?:[ -~]\x00){4}")


async def search(query: SearchQuery, program: str | None, run: ripgrep.Run) -> SearchResult:
    """`program` is ripgrep, if it is installed."""
    if program is None:
        return await ripgrep.collect(query, [*_scan_command(query), str(query.path)], run)
    if query.pattern is None:
        return await ripgrep.collect(query, [*ripgrep.command(program, query), "--", str(query.path)], run)
    return await _ContentSearch(query, program, run).run()


class _ContentSearch:
    def __init__(self, query: SearchQuery, program: str, run: ripgrep.Run) -> None:
        self._query = query
        self._program = program
        self._run = run
        self._found = SearchResult([], is_truncated=False)

    async def run(self) -> SearchResult:
        path, command = self._query.path, ripgrep.command(self._program, self._query)
        has_small_files = not await asyncio.to_thread(_is_large_file, path)
        if has_small_files:
            await self._search([*command, ripgrep.SKIP_LARGE_FILES, "--"], [path])

        fit, unfit = await self._large_files()
        await self._search([*command, "--"], fit)

        unfit += [hit.path for hit in self._found.hits if "\ufffd" in hit.text or "\r" in hit.text]
        may_have_missed = not self._found.hits or not (self._query.pattern or "").isascii()
        if has_small_files and may_have_missed:
            unfit += await self._list([*_LIST_NOT_UTF8, ripgrep.SKIP_LARGE_FILES], lambda _: True)
        if has_small_files:
            unfit += await self._list([*_LIST_MAYBE_UTF16, ripgrep.SKIP_LARGE_FILES], _is_text)
        try:
            await self._search(_scan_command(self._query), sorted(set(unfit)), is_second_look=True)
        except ToolError:
            self._add_trouble(f"{unfit[0]} can be searched only with a pattern that Python's re takes.")
        return self._found

    async def _search(
        self, command: list[str], paths: Sequence[Path], *, is_second_look: bool = False
    ) -> None:
        """A file's new hits replace any that it had."""
        for start in range(0, len(paths), _PATHS_PER_COMMAND):
            if self._found.is_truncated and not is_second_look:
                return
            names = map(str, paths[start : start + _PATHS_PER_COMMAND])
            new = await ripgrep.collect(self._query, [*command, *names], self._run)

            renewed = {hit.path for hit in new.hits}
            hits = sorted([*(hit for hit in self._found.hits if hit.path not in renewed), *new.hits])
            is_cut = self._found.is_truncated or new.is_truncated or len(hits) > self._query.limit
            self._found = replace(self._found, hits=hits[: self._query.limit], is_truncated=is_cut)
            self._add_trouble(new.problem)

    async def _large_files(self) -> tuple[list[Path], list[Path]]:
        """Those that ripgrep is fit to search, and the others."""
        paths = await self._list(["--files"], _is_large_file)
        if not paths:
            return [], []
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await run_stoppable_in_thread(partial(_split_by_fitness, paths))
        except TimeoutError:
            self._add_trouble(ripgrep.TOO_SLOW)
            return [], []

    async def _list(self, options: Sequence[str], keep: Callable[[bytes], bool]) -> list[Path]:
        """The query's files that ripgrep lists with these options, and that pass the blocking `keep`."""
        if self._found.is_truncated:
            return []
        kept: list[bytes] = []
        rest = b""

        async def take(data: bytes) -> None:
            nonlocal rest
            *names, rest = (rest + data).split(b"\0")
            kept.extend(await asyncio.to_thread(lambda: list(filter(keep, names))))

        walk = ripgrep.walk_command(self._program, self._query)
        ending = await self._run([*walk, "--no-messages", *options, "--", str(self._query.path)], take)
        self._add_trouble(ripgrep.describe_failure(ending))
        return list(filter(ripgrep.path_filter(self._query), (Path(os.fsdecode(name)) for name in kept)))

    def _add_trouble(self, trouble: str) -> None:
        if trouble not in self._found.problem:
            self._found = replace(self._found, problem=f"{self._found.problem}\n{trouble}".strip())


def _scan_command(query: SearchQuery) -> list[str]:
    return [*python_command(str(Path(__file__).with_name("search_script.py"))), query.pattern or ""]


def _is_large_file(path: Path | bytes) -> bool:
    with suppress(OSError):
        return os.path.getsize(path) > ripgrep.LARGE_FILE_BYTES and os.path.isfile(path)
    return False


def _split_by_fitness(paths: list[Path], stop: Callable[[], bool]) -> tuple[list[Path], list[Path]]:
    """Binary files are in neither list."""
    fit, unfit = [], []
    for path in paths:
        try:
            if not _is_text(path):
                continue
            is_fit = _is_utf8_with_short_lines(path, stop)
        except OSError:  # ripgrep will say why it cannot be read
            is_fit = True
        if is_fit:
            fit.append(path)
        else:
            unfit.append(path)
    return fit, unfit


def _is_text(path: Path | bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return detect_encoding(file.read(_START_BYTES), is_whole=False) is not None
    except OSError:  # the search will say why it cannot be read
        return True


def _is_utf8_with_short_lines(path: Path, stop: Callable[[], bool]) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        while (block := file.read(_BLOCK_BYTES)) and not stop():
            if has_early_nul(block):
                return False
            if len(block) == _BLOCK_BYTES and b"\n" not in block:
                return False
            try:
                decoder.decode(block)
            except UnicodeDecodeError:
                return False
    return True
