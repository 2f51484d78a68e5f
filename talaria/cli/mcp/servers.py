"""What `talaria mcp` does."""

import asyncio
import json
import textwrap
from dataclasses import asdict, replace
from pathlib import Path

from agent.base.config_files import read_config_text
from agent.base.errors import AgentError, BadRequestError, ConfigError
from agent.features.mcp.declared_servers import (
    PROJECT_FILE_NAME,
    DeclaredServer,
    merge_servers,
    servers_in_file,
)
from agent.features.mcp.status import ServerStatus, server_status
from agent.host.host import Host
from sessions.ledger.values import Options
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import print_status, visible
from tools.base.errors import ToolError
from tools.mcp.server import ManagedServer

_Found = list[tuple[DeclaredServer, ManagedServer | None]]


async def list_servers(host: Host, cwd: Path, *, as_json: bool) -> int:
    found = await _servers(host, cwd)
    statuses = await asyncio.gather(*(_try(declared, server) for declared, server in found))
    if as_json:
        print(json.dumps([asdict(status) for status in statuses], indent=2))
    elif statuses:
        print(visible("\n".join(map(_describe, statuses))))
    else:
        print_status(f"There are no MCP servers. Add one to {host.home.config} as [mcp_servers.NAME].")
    return DONE if all(status.state in ("connected", "off") for status in statuses) else FAILED


async def log_in(host: Host, cwd: Path, name: str) -> int:
    declared, server = await _named(host, cwd, name)
    if server.spec.url:
        await _try(declared, server)  # its refusal says which scopes to ask for
    try:
        await server.log_in(lambda url: print_status(f"If no browser opens, visit {url}"))
    except ToolError as error:
        raise AgentError(visible(server.context.mask(str(error)))) from error
    print(f"Logged in to {server.name}.")
    return DONE


async def log_out(host: Host, cwd: Path, name: str) -> int:
    _, server = await _named(host, cwd, name)
    try:
        was_in = await server.log_out()
    except ToolError as error:
        raise AgentError(visible(server.context.mask(str(error)))) from error
    print(f"Logged out of {server.name}." if was_in else f"You were not logged in to {server.name}.")
    return DONE


async def _servers(host: Host, cwd: Path) -> _Found:
    loaded, path = await host.settings(str(cwd)), cwd / PROJECT_FILE_NAME
    for warning in loaded.warnings:
        print_status(warning)
    of_file = servers_in_file(path, read_config_text(path), host.environ) if loaded.is_trusted else []
    found: _Found = []
    for each in merge_servers(of_file, loaded.settings, (), host.environ).values():
        server = None
        if each.spec and each.spec.enabled:
            means = host.mcp_contexts.context_for(each.spec, Options(cwd=str(cwd)), loaded.settings)
            server = ManagedServer(each.name, each.spec, means, lambda _: None)
        found.append((each, server))
    return found


async def _named(host: Host, cwd: Path, name: str) -> tuple[DeclaredServer, ManagedServer]:
    for declared, server in await _servers(host, cwd):
        if declared.name.lower() == name.lower():
            if server is None:
                raise ConfigError(
                    visible(declared.error) or f"{declared.name} is turned off in {declared.source}."
                )
            return declared, server
    raise BadRequestError(f"There is no MCP server {name!r}. `talaria mcp list` lists them.")


async def _try(declared: DeclaredServer, server: ManagedServer | None) -> ServerStatus:
    if server is None:
        return server_status(declared, None)
    server.connect()
    try:
        await server.wait_for_attempt()
        status = server_status(declared, server)
    finally:
        await server.close()
    error = status.error.replace("`/mcp login", "`talaria mcp login")
    return replace(status, state=status.state.replace("retrying", "failed"), error=error)


def _describe(status: ServerStatus) -> str:
    how = f"{status.transport}, {status.where}, " * bool(status.transport)
    details = [status.error, *(f"Left out: {each}" for each in status.left_out)]
    details += [status.stderr] * (status.state != "connected")
    lines = [textwrap.indent(detail, "    ") for detail in details if detail]
    return "\n".join([f"{status.name:<16} {status.summary} ({how}from {status.source})", *lines])
