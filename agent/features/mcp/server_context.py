"""What a session or a subcommand gives a server to run with."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from agent.config.home import Home
from agent.config.settings import Settings
from agent.runtime.toolbox.workspace_factory import WorkspaceFactory
from sessions.ledger.values import Options
from tools.mcp.settings import McpServerSettings
from tools.process.supervisor import ProcessSupervisor
from tools.secrets.detector import SecretDetector
from tools.secrets.heuristics import holds_secret, is_secret_name

if TYPE_CHECKING:
    from tools.mcp.connection_context import ConnectionContext


@dataclass(frozen=True)
class ServerContexts:
    home: Home
    environ: Mapping[str, str]
    processes: ProcessSupervisor
    workspaces: WorkspaceFactory
    detector: SecretDetector

    def context_for(
        self, spec: McpServerSettings, options: Options, settings: Settings
    ) -> "ConnectionContext":
        from tools.mcp.connection_context import ConnectionContext  # Most sessions have no MCP server.

        async def environment() -> Mapping[str, str]:
            workspace = await asyncio.to_thread(self.workspaces.local_workspace, options, settings)
            return await workspace.environment()

        given = [*spec.env.items(), *spec.headers.items(), *parse_qsl(urlsplit(spec.url).query)]
        secrets = _secrets_of(spec, given, self.environ)
        self.detector.add(secrets)  # Sessions then mask them in the results of any tool.
        return ConnectionContext(
            processes=self.processes,
            cwd=Path(options.cwd),
            environment=environment,
            tokens=self.home.config_folder / "mcp",
            mask=SecretDetector([*(value for _, value in given), *secrets, spec.url]).redact,
            mask_result=SecretDetector(secrets).redact,
        )


def _secrets_of(
    spec: McpServerSettings, given: list[tuple[str, str]], environ: Mapping[str, str]
) -> list[str]:
    texts = [spec.url, *spec.args, *(value for _, value in given)]
    filled_in = [(name, value) for name, value in environ.items() if any(value in text for text in texts)]
    pairs = [*pairwise(spec.args), *(each.partition("=")[::2] for each in spec.args)]
    flags = [(flag, value) for flag, value in pairs if flag.startswith("-") and not value.startswith("--")]

    secrets = [value for name, value in (*given, *filled_in, *flags) if _is_secret(name, value)]
    secrets += [value.split()[-1] for value in secrets if _has_scheme(value)]
    secrets += [text[start:end] for text in texts for start, end in SecretDetector().find(text)]
    secrets += [token for text in texts for token in re.findall(r"[Bb]earer (\S+)", text)]
    if spec.oauth and spec.oauth.client_secret:
        secrets.append(spec.oauth.client_secret)
    return secrets


def _is_secret(name: str, value: str) -> bool:
    """A server's key may have any form, but a word or a path under a name like AUTH_MODE is none."""
    is_ordinary = value.isalpha() or value.startswith(("/", "~", "http://", "https://"))
    return holds_secret(name, value) or (is_secret_name(name) and not is_ordinary)


def _has_scheme(value: str) -> bool:
    """As "Basic KEY" has."""
    return len(value.split()) == 2
