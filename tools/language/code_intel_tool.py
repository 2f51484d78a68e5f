"""The code_intel tool."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import FileLocation, Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.language.edit_review import Review
from tools.language.messages import Lines, Place, ServerError, Symbol, parse, path_of
from tools.language.new_diagnostics import until_settled
from tools.language.pool import MOST_BYTES, Pool, current_texts
from tools.language.rename import renaming
from tools.language.server import Server
from tools.policy.effects import Read
from tools.workspace.interface import SearchQuery

_MOST_SHOWN, _LINE_CHARS = 200, 200
_MOST_HITS, _MOST_OPENED = 5_000, 50
_ABILITIES = {
    "definition": "definitionProvider",
    "references": "referencesProvider",
    "symbols": "documentSymbolProvider",
    "hover": "hoverProvider",
    "rename": "renameProvider",
}


class CodeIntel(Parameters):
    action: Literal["definition", "references", "symbols", "hover", "rename"]
    path: str
    line: PositiveInt | None = Field(None, description="Needed, except for symbols")
    symbol: str | None = Field(None, min_length=1, description="Its name, as written on that line")
    occurrence: PositiveInt | None = Field(None, description="Which one, if the line has the name twice")
    new_name: str | None = Field(None, pattern=r"^\S+$")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.action != "symbols" and not (self.line and self.symbol):
            raise ValueError(f"{self.action} needs line and symbol")
        if (self.action == "rename") != bool(self.new_name):
            raise ValueError("new_name goes with rename, which needs it")
        return self


def intel_tool(pool: Callable[[], Pool], review: Review) -> Tool[CodeIntel]:
    async def prepare(call: CodeIntel, context: ToolContext) -> ToolAction:
        path = await context.workspace.locate(call.path)
        inquiry = _Inquiry(call, path, context, pool(), review.in_view())
        name = context.workspace.folders.display_name(path)
        if call.new_name:
            review.old_names[call.new_name] = _own_name(call)
            return await inquiry.rename()
        title = (
            f"Look up {call.action} of {call.symbol[:100]}" if call.symbol else f"List the symbols of {name}"
        )
        return ToolAction(
            ToolCard(title, "search", (FileLocation(str(path), call.line),)), (Read(path),), inquiry.answer
        )

    return Tool(
        "code_intel",
        "Ask the language server about `symbol` on `line` of `path`: its definition, references or "
        "hover (type and docs), or rename it in all files. symbols outlines `path`, or with `symbol` "
        "searches the project in that file's language.",
        CodeIntel,
        prepare,
    )


@dataclass(frozen=True)
class _Inquiry:
    call: CodeIntel
    path: Path
    context: ToolContext
    pool: Pool
    in_view: Sequence[Path]

    async def rename(self) -> ToolAction:
        raw = (await self.context.documents.open_to_change(self.path)).raw
        async with self._asking(raw) as (server, where):
            mentions = await self._show_mentions(server)
            old, new = self.call.symbol or "", self.call.new_name or ""
            return await renaming(server, where, old, new, mentions, self.context)

    async def answer(self) -> ToolOutcome:
        async with self._asking((await self.context.documents.open(self.path)).text) as (server, where):
            if self.call.action == "symbols":
                lines = await self._symbols(server, where)
            elif self.call.action == "hover":
                lines = await self._hover(server, where)
            else:
                if self.call.action == "references":
                    await self._show_mentions(server)
                    where["context"] = {"includeDeclaration": True}
                answer = await server.ask(f"textDocument/{self.call.action}", where)
                lines = await self._quoted(parse(Place, answer))
        cut = [f"[and {len(lines) - _MOST_SHOWN:,} more]"] * (len(lines) > _MOST_SHOWN)
        return ToolOutcome("\n".join(lines[:_MOST_SHOWN] + cut) or f"{server.recipe.name} found nothing.")

    @asynccontextmanager
    async def _asking(self, text: str | None) -> AsyncIterator[tuple[Server, dict[str, Any]]]:
        """A server that has the latest texts, and the parameters that point it at the symbol."""
        if text is None or len(text) > MOST_BYTES:
            fault = "does not exist" if text is None else "is too large for a language server"
            raise ToolError(f"{self._name(self.path)} {fault}. Use search instead.")
        line = (self.call.line or 1) - 1
        column = None if self.call.action == "symbols" else _column(self.call, Lines(text)[line])
        server = await self._server()
        async with server.using():
            self.pool.catch_up(server)
            others = await current_texts(filter(server.handles, self.in_view), self.context.documents)
            server.show({**others, self.path: text})
            await server.ping()  # by when it has said what it is busy with
            await server.until_idle()
            position = {} if column is None else {"position": server.lines(text).position(line, column)}
            yield server, {"textDocument": {"uri": self.path.as_uri()}, **position}

    async def _show_mentions(self, server: Server) -> list[Path]:
        """The files that have the name. Without a project file, a server knows only those that are open."""
        workspace, name = self.context.workspace, _own_name(self.call)
        pattern = rf"\b{name}\b" if name.isidentifier() else re.escape(name)
        glob = f"*{{{','.join(server.recipe.languages)}}}"
        hits = (await workspace.search(SearchQuery(workspace.folders.cwd, pattern, glob, _MOST_HITS))).hits
        paths = list(filter(self._may_show, dict.fromkeys(hit.path for hit in hits)))
        server.show(await current_texts(paths[:_MOST_OPENED], self.context.documents) | server.texts)
        await until_settled(server)
        return paths

    async def _server(self) -> Server:
        self.pool.look_again()
        servers = self.pool.servers_for(self.path)
        for server in servers:
            with suppress(ServerError):
                async with server.using():
                    if server.inbox.abilities.get(_ABILITIES[self.call.action]) not in (None, False):
                        return server
        if faults := [server.fault for server in servers if server.fault and not server.is_missing]:
            raise ToolError(f"{faults[0]} Use search instead.")
        kind = f"{self.path.suffix or self.path.name} files"
        programs = [r.command[0] for server in servers if server.is_missing for r in server.recipes]
        if not any(r.is_configured for server in servers if server.is_missing for r in server.recipes):
            install = f"Install {programs[0]}, or name" if programs else "Name"
            remedy = f"{install} one under [language_servers] in config.toml."
            self.pool.launcher.tell(f"No language server can look into {kind}", remedy)
        raise ToolError(f"No language server here offers {self.call.action} for {kind}. Use search instead.")

    async def _symbols(self, server: Server, where: dict[str, Any]) -> list[str]:
        from tools.language.connection import kind_of_symbol  # a running server has loaded it

        if not self.call.symbol:
            symbols = parse(Symbol, await server.ask("textDocument/documentSymbol", where))
            return list(_outline(symbols, kind_of_symbol, ""))
        lines = []
        for symbol in parse(Symbol, await server.ask("workspace/symbol", {"query": self.call.symbol})):
            if symbol.location and (path := await self._path(symbol.location)) and self._may_show(path):
                place = f"{self._name(path)}:{_line(symbol.location)}"
                lines.append(f"{place}: {kind_of_symbol(symbol.kind)} {symbol.name}")
        return lines

    async def _hover(self, server: Server, where: dict[str, Any]) -> list[str]:
        """It quotes the definition, and so is shown only if that may be read."""
        if server.inbox.abilities.get("definitionProvider") not in (None, False):
            for place in parse(Place, await server.ask("textDocument/definition", where)):
                if (path := await self._path(place)) and not self._may_show(path):
                    return [f"It is defined at {self._name(path)}:{_line(place)}. Use read_file to see that."]
        answer = await server.ask("textDocument/hover", where)
        contents = answer.get("contents") if isinstance(answer, dict) else None
        parts = filter(None, contents if isinstance(contents, list) else [contents])
        return (
            "\n".join(str(p.get("value") if isinstance(p, dict) else p) for p in parts).strip().splitlines()
        )

    async def _quoted(self, places: list[Place]) -> list[str]:
        paths = {uri: await self._path(place) for uri, place in {p.uri: p for p in places}.items()}
        found = sorted({(path, _line(place)) for place in places if (path := paths[place.uri])})
        shown = filter(self._may_show, {path for path, _ in found[:_MOST_SHOWN]})
        texts = {
            p: Lines(text or "") for p, text in (await current_texts(shown, self.context.documents)).items()
        }
        return [
            f"{self._name(path)}:{line}"
            + (f": {texts[path][line - 1].strip()[:_LINE_CHARS]}" if path in texts else "")
            for path, line in found
        ]

    async def _path(self, place: Place) -> Path | None:
        return await self.context.workspace.locate(str(path)) if (path := path_of(place.uri)) else None

    def _may_show(self, path: Path) -> bool:
        return path == self.path or self.context.documents.may_read_unasked(path)

    def _name(self, path: Path) -> str:
        return self.context.workspace.folders.display_name(path)


def _column(call: CodeIntel, line: str) -> int:
    """Of a name such as `a.b`, that of its last part."""
    name = call.symbol or ""
    ends = [match.end() for match in re.finditer(rf"(?<![\w$]){re.escape(name)}(?![\w$])", line)]
    if len(ends) < (call.occurrence or 1):
        raise ToolError(f"Line {call.line} has {name} {len(ends)} times. It reads: {line[:_LINE_CHARS]}")
    if len(ends) > 1 and call.action == "rename" and not call.occurrence:
        raise ToolError(f"Line {call.line} has {name} {len(ends)} times. Say which with occurrence.")
    return ends[(call.occurrence or 1) - 1] - len(_own_name(call))


def _own_name(call: CodeIntel) -> str:
    return re.split(r"\.|::|->", call.symbol or "")[-1]


def _line(place: Place | Symbol) -> int:
    return place.range.start.line + 1 if place.range else 1


def _outline(symbols: list[Symbol], kind_of: Callable[[int], str], indent: str) -> Iterator[str]:
    for symbol in sorted(symbols, key=lambda symbol: _line(symbol.location or symbol)):
        yield f"{indent}{_line(symbol.location or symbol)}: {kind_of(symbol.kind)} {symbol.name}"
        yield from _outline(symbol.children or [], kind_of, f"{indent}  ")
