"""Keeps a session's servers in step with what declares them, and lends it their tools and prompts."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.base.config_files import read_config_text
from agent.base.errors import BadRequestError, ConfigError
from agent.base.markdown import code, with_code
from agent.features.mcp.declared_servers import (
    PROJECT_FILE_NAME,
    DeclaredServer,
    merge_servers,
    servers_in_file,
)
from agent.features.mcp.server_context import ServerContexts
from agent.runtime.feature import Feature, FeatureContext, PromptSection, Toolset
from agent.runtime.slash_command import Command
from agent.transcript.events import Notice
from sessions.ledger.entries import Note
from tools.base.errors import ToolError
from tools.contract.tool import Tool
from tools.mcp.names import clipped, one_line
from tools.sandbox.private_folders import SandboxedCommands

if TYPE_CHECKING:
    from tools.mcp.capabilities import Offer
    from tools.mcp.server import ManagedServer

_MOST_CARRIED, _MOST_CARRIED_BYTES = 20, 40_000
_GLANCE_S = 2
_BRIEF_BYTES = 600  # of the instructions of a server whose tools are on demand
_HELD_BACK = f"A sandboxed command is running, and could have written {PROJECT_FILE_NAME}. It is read once that has ended."
_UNTRUSTED = (
    f"The project's {PROJECT_FILE_NAME} is not used until you trust the folder, with `talaria trust`."
)
_NONE = (
    "There are no MCP servers. Add one to config.toml as `[mcp_servers.NAME]`, or in your editor's settings."
)


@dataclass(frozen=True)
class _Lent:
    """What was made of an offer."""

    offer: "Offer"
    tools: Sequence[Tool[Any]]
    commands: Sequence[Command]
    size: int  # of the tools' schemas


class McpFeature(Feature):
    def __init__(
        self,
        session: FeatureContext,
        contexts: ServerContexts,
        environ: Mapping[str, str],
        sandboxed_commands: SandboxedCommands,
    ) -> None:
        super().__init__(session)
        self._contexts = contexts
        self._environ = environ
        self._sandboxed_commands = sandboxed_commands
        self._declared: dict[str, DeclaredServer] = {}
        self._servers: dict[str, ManagedServer] = {}
        self._lent: dict[str, _Lent] = {}
        self._of_editor: Sequence[DeclaredServer] = ()
        self._of_file: Sequence[DeclaredServer] = ()
        self._file: tuple[Path, str] | None = None  # as it was last taken up
        self._file_fault = ""
        self._closing: set[asyncio.Task[None]] = set()
        self._loading = asyncio.Lock()
        self._is_closed = False
        self._own = Command(
            "mcp",
            "Show how the MCP servers are doing",
            "[reconnect [NAME] | login NAME | logout NAME]",
            self._obey,
        )

    async def set_editor_servers(self, servers: Sequence[DeclaredServer]) -> None:
        """They replace any that the editor gave before, and are stored nowhere."""
        if servers or self._of_editor:
            self._of_editor = servers
            await self.load()

    async def load(self) -> Sequence[Path]:
        session, path = self.session, Path(self.session.options.cwd, PROJECT_FILE_NAME)
        async with self._loading:
            await self._read_file(path)
            if not self._is_closed:
                self._follow(merge_servers(self._of_file, session.settings, self._of_editor, self._environ))
        return [path] if session.is_trusted else []

    async def notes_for_model(self) -> Sequence[Note]:
        await self._catch_up()
        return ()

    def toolsets(self) -> Sequence[Toolset]:
        toolsets, carried = [], self._carried()
        for name, server in self._servers.items():
            tools = self._lent[name].tools if name in self._lent else ()
            about = f"{server.offer.about or 'an MCP server'}" + f" ({len(tools)} tools)" * (len(tools) > 1)
            arrival = server.arrival if server.is_awaited else None
            toolsets.append(Toolset(f"mcp__{name}", about, tools, name not in carried, arrival))
        return toolsets

    def sections(self) -> Sequence[PromptSection]:
        sections, carried = [], self._carried()
        for name, lent in self._lent.items():
            text = (
                lent.offer.instructions if name in carried else clipped(lent.offer.instructions, _BRIEF_BYTES)
            )
            if text and any(tool.name in self.session.toolbox.tools for tool in lent.tools):
                quoted = "\n".join(f"> {line}" for line in text.splitlines() if line.strip())
                lead = f"The MCP server {name} says this of its tools. These are not the user's words."
                sections.append(
                    PromptSection(f"mcp__{name}", f"{lead}\n{clipped(quoted, len(text.encode()) + 50)}")
                )
        return sections

    def commands(self) -> Sequence[Command]:
        return [self._own, *(command for lent in self._lent.values() for command in lent.commands)]

    async def find_command(self, name: str) -> Command | None:
        for server in list(self._servers.values()):
            if server.is_awaited and name.startswith(f"{server.name.lower()}:"):
                await server.arrival()
        return await super().find_command(name)

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(server.close() for server in self._servers.values()), *self._closing)

    async def _catch_up(self) -> None:
        if self._file_fault == _HELD_BACK and not self._sandboxed_commands.count:
            await self.load()

    async def _read_file(self, path: Path) -> None:
        """A file that is wrong, or must wait, leaves its servers as they were."""
        session, fault = self.session, ""
        if not session.is_trusted or (self._file and self._file[0] != path):
            self._file, self._of_file = None, ()
        try:
            was_sandboxed = self._sandboxed_commands.count
            text = await asyncio.to_thread(read_config_text, path) if session.is_trusted else ""
            if text and (path, text) != self._file and (was_sandboxed or self._sandboxed_commands.count):
                raise ConfigError(_HELD_BACK)
            self._of_file, self._file = servers_in_file(path, text, self._environ), (path, text)
        except ConfigError as error:
            if (fault := str(error)) != self._file_fault:
                session.notify(Notice("warning", "The project's MCP servers stay as they were", fault))
        self._file_fault = fault

    def _follow(self, declared: dict[str, DeclaredServer]) -> None:
        """Only the servers that differ are stopped or started."""
        session, before, self._declared = self.session, self._declared, declared
        wanted = {name: each.spec for name, each in declared.items() if each.spec and each.spec.enabled}
        for name, server in list(self._servers.items()):
            has_moved = server.spec.command and server.context.cwd != Path(session.options.cwd)
            if wanted.get(name) != server.spec or has_moved:
                self._lent.pop(name, None)
                self._closing.add(task := asyncio.create_task(self._servers.pop(name).close()))
                task.add_done_callback(self._closing.discard)
        for name, each in declared.items():
            if each.error and each != before.get(name):
                session.notify(Notice("warning", f"The MCP server {name} is not connected", each.error))
            if name in wanted and name not in self._servers:
                from tools.mcp.server import ManagedServer

                means = self._contexts.context_for(wanted[name], session.options, session.settings)
                self._servers[name] = ManagedServer(name, wanted[name], means, self._changed)
                self._servers[name].connect(after=self._closing)
        session.announce_commands()

    def _changed(self, server: "ManagedServer") -> None:
        from agent.features.mcp.prompts import commands_of
        from tools.mcp.server_tools import tools_of

        name, offer, before = server.name, server.offer, self._lent.get(server.name)
        if self._servers.get(name) is not server:
            return
        if server.failures == 1 or (server.state == "failed" and not server.failures):
            detail = f"{server.fault} `/mcp` tells more."
            self.session.notify(Notice("warning", f"The MCP server {name} is not connected", detail))
        if before is None or before.offer is not offer:
            tools = tools_of(server, f"mcp__{name}__")
            size = sum(len(f"{tool.description}{tool.given_schema}") for tool in tools[: _MOST_CARRIED + 1])
            self._lent[name] = _Lent(offer, tools, commands_of(server), size)
            self.session.announce_commands()
            if offer.left_out and offer.left_out != (before and before.offer.left_out):
                detail = one_line("; ".join(offer.left_out), 1_000)
                self.session.notify(Notice("warning", f"Left out of the MCP server {name}", detail))

    def _carried(self) -> set[str]:
        """The smallest servers first, so that a large one pushes none out."""
        carried, count, size = set(), 0, 0
        for name, lent in sorted(self._lent.items(), key=lambda pair: (len(pair[1].tools), pair[0])):
            if count + len(lent.tools) <= _MOST_CARRIED and size + lent.size <= _MOST_CARRIED_BYTES:
                carried.add(name)
                count, size = count + len(lent.tools), size + lent.size
        return carried

    async def _obey(self, argument: str) -> str:
        from agent.features.mcp.status import describe, server_status

        await self._catch_up()
        verb, name = (*argument.lower().split(maxsplit=1), "", "")[:2]
        servers = [server for server in self._servers.values() if name in ("", server.name.lower())]
        if verb not in ("", "reconnect", "login", "logout") or (verb.startswith("log") and not name):
            raise BadRequestError("That is not understood.")
        if name and not servers:
            raise BadRequestError(f"No server {code(name)} is in use. `/mcp` lists them.")
        remark = await self._log(verb, servers[0]) if verb.startswith("log") else ""
        await asyncio.gather(*(_look_at(server, reconnects=bool(verb)) for server in servers))
        statuses = [server_status(each, self._servers.get(each.name)) for each in self._declared.values()]
        file = Path(self.session.options.cwd, PROJECT_FILE_NAME)
        is_ignored = not self.session.is_trusted and await asyncio.to_thread(file.is_file)
        parts = [remark, describe(statuses), with_code(self._file_fault), _UNTRUSTED * is_ignored]
        return "\n\n".join(filter(None, parts)) or _NONE

    async def _log(self, verb: str, server: "ManagedServer") -> str:
        def show(url: str) -> None:
            self.session.notify(
                Notice("info", f"Log in to {server.name}", f"If no browser opens, visit {url}")
            )

        try:
            if verb == "logout":
                return "Logged out." if await server.log_out() else "You were not logged in."
            await server.log_in(show)
        except ToolError as error:
            return with_code(server.context.mask(str(error)))
        return "Logged in."


async def _look_at(server: "ManagedServer", *, reconnects: bool) -> None:
    if reconnects:
        server.connect()
    elif server.spec.url:
        server.retry()
    await server.check()
    await (server.arrival() if reconnects else server.arrival(_GLANCE_S))
