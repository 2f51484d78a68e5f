"""Tries the MCP servers of a folder, and logs in to and out of them."""

import asyncio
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
from agent.transcript.visible_text import visible
from sessions.ledger.values import Options
from talaria.terminal.command_runner import DONE, FAILED
from talaria.terminal.output import print_json, print_status
from tools.base.errors import ToolError
from tools.mcp.server import ManagedServer


async def list_servers(host: Host, cwd: Path, *, as_json: bool) -> int:
    """Connect to every server at once, and print how that went. Returns the exit code."""
    servers = await _load_servers(host, cwd)
    statuses = await asyncio.gather(*(_try_connecting(declared, server) for declared, server in servers))
    if as_json:
        print_json([asdict(status) for status in statuses])
    elif statuses:
        print(visible("\n".join(map(_describe_status, statuses))))
    else:
        print_status(f"There are no MCP servers. Add one to {host.home.config} as [mcp_servers.NAME].")
    return DONE if all(status.state in ("connected", "off") for status in statuses) else FAILED


async def log_in(host: Host, cwd: Path, name: str) -> int:
    declared, server = await _find_server(host, cwd, name)
    if server.spec.url:
        await _try_connecting(declared, server)  # The server's refusal says which scopes to ask for.
    try:
        await server.log_in(lambda url: print_status(f"If no browser opens, visit {url}"))
    except ToolError as error:
        raise AgentError(visible(server.context.mask(str(error)))) from error
    print(f"Logged in to {server.name}.")
    return DONE


async def log_out(host: Host, cwd: Path, name: str) -> int:
    _, server = await _find_server(host, cwd, name)
    try:
        was_logged_in = await server.log_out()
    except ToolError as error:
        raise AgentError(visible(server.context.mask(str(error)))) from error
    print(f"Logged out of {server.name}." if was_logged_in else f"You were not logged in to {server.name}.")
    return DONE


async def _load_servers(host: Host, cwd: Path) -> list[tuple[DeclaredServer, ManagedServer | None]]:
    """Each declared server with a client for it, which is None if the server is off or wrongly declared."""
    loaded = await host.settings(str(cwd))
    for warning in loaded.warnings:
        print_status(warning)
    path = cwd / PROJECT_FILE_NAME
    from_file = servers_in_file(path, read_config_text(path), host.environ) if loaded.is_trusted else []

    servers = []
    for declared in merge_servers(from_file, loaded.settings, (), host.environ).values():
        server = None
        if declared.spec and declared.spec.enabled:
            context = host.mcp_contexts.context_for(declared.spec, Options(cwd=str(cwd)), loaded.settings)
            server = ManagedServer(declared.name, declared.spec, context, lambda _: None)
        servers.append((declared, server))
    return servers


async def _find_server(host: Host, cwd: Path, name: str) -> tuple[DeclaredServer, ManagedServer]:
    """The server with this name. Raises if there is none, or it cannot be used."""
    for declared, server in await _load_servers(host, cwd):
        if declared.name.lower() != name.lower():
            continue
        if server is None:
            problem = visible(declared.error) or f"{declared.name} is turned off in {declared.source}."
            raise ConfigError(problem)
        return declared, server
    raise BadRequestError(f"There is no MCP server {name!r}. `talaria mcp list` lists them.")


async def _try_connecting(declared: DeclaredServer, server: ManagedServer | None) -> ServerStatus:
    """Connect once, disconnect, and return the status that the server had."""
    if server is None:
        return server_status(declared, None)
    server.connect()
    try:
        await server.wait_for_attempt()
        status = server_status(declared, server)
    finally:
        await server.close()

    # The status is worded for a session, which retries and has slash commands.
    error = status.error.replace("`/mcp login", "`talaria mcp login")
    return replace(status, state=status.state.replace("retrying", "failed"), error=error)


def _describe_status(status: ServerStatus) -> str:
    """One line for the server, and below it the details of what went wrong."""
    transport = f"{status.transport}, {status.where}, " if status.transport else ""
    heading = f"{status.name:<16} {status.summary} ({transport}from {status.source})"

    details = [status.error, *(f"Left out: {item}" for item in status.left_out)]
    if status.state != "connected":
        details.append(status.stderr)
    indented = [textwrap.indent(detail, "    ") for detail in details if detail]
    return "\n".join([heading, *indented])
