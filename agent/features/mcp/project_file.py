"""Reads a project's .mcp.json, when it is safe to start the programs that it names."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent.base.config_files import read_config_text
from agent.base.errors import ConfigError
from agent.features.mcp.declared_servers import PROJECT_FILE_NAME, DeclaredServer, servers_in_file
from tools.sandbox.private_folders import SandboxedCommands

_POSTPONED = (
    f"A sandboxed command is running, and could have written {PROJECT_FILE_NAME}. "
    "It is read once that has ended."
)


class ProjectServerFile:
    """The servers in a project's .mcp.json, as the file was when it was last accepted."""

    def __init__(self, environ: Mapping[str, str], sandboxed_commands: SandboxedCommands) -> None:
        self.servers: Sequence[DeclaredServer] = ()
        self.error = ""  # Why the file was not accepted at the latest reading.
        self._environ = environ
        self._sandboxed_commands = sandboxed_commands
        self._accepted_path: Path | None = None
        self._accepted_text = ""

    @property
    def is_reading_due(self) -> bool:
        """Whether a reading was postponed for sandboxed commands that have all ended since."""
        return self.error == _POSTPONED and not self._sandboxed_commands.count

    async def read(self, path: Path, *, is_trusted: bool) -> None:
        """Read the file again. If it is invalid or must wait, set `error` and keep the earlier servers."""
        if not is_trusted or path != self._accepted_path:
            self._accepted_path = None
            self.servers = ()
        try:
            text = await self._read_text(path) if is_trusted else ""
            self.servers = servers_in_file(path, text, self._environ)
        except ConfigError as error:
            self.error = str(error)
        else:
            self.error = ""
            self._accepted_path = path
            self._accepted_text = text

    async def _read_text(self, path: Path) -> str:
        """Raises ConfigError if the text is new and a sandboxed command could have written it.

        Servers run outside the sandbox, so a command could otherwise use one to escape.
        """
        commands_before = self._sandboxed_commands.count
        text = await asyncio.to_thread(read_config_text, path)
        is_new = path != self._accepted_path or text != self._accepted_text
        if text and is_new and (commands_before or self._sandboxed_commands.count):
            raise ConfigError(_POSTPONED)
        return text
