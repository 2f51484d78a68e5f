"""Reports the state of MCP servers, for `/mcp` and `talaria mcp list`."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.base.markdown import bullet_list, escape_around_code, escape_markdown, fenced, inline_code
from agent.features.mcp.declared_servers import DeclaredServer
from tools.mcp.server import ManagedServer


@dataclass(frozen=True)
class ServerStatus:
    """The names of these fields are the keys that `talaria mcp list --json` prints."""

    name: str
    source: str
    state: str
    transport: str = ""
    where: str = ""
    tools: int = 0
    prompts: int = 0
    resources: bool = False
    left_out: tuple[str, ...] = ()
    error: str = ""  # The latest error, even if the server has connected since.
    stderr: str = ""

    @property
    def summary(self) -> str:
        """A phrase such as "connected, 3 tools, 1 prompt, resources"."""
        parts = [self.state]
        for noun, count in (("tool", self.tools), ("prompt", self.prompts)):
            if count == 1:
                parts.append(f"1 {noun}")
            elif count:
                parts.append(f"{count} {noun}s")
        if self.resources:
            parts.append("resources")
        return ", ".join(parts)


def server_status(declared: DeclaredServer, server: ManagedServer | None) -> ServerStatus:
    """`server` is None if the declaration is invalid or turns the server off."""
    if server is None:
        state = "off" if declared.spec else "invalid"
        return ServerStatus(declared.name, declared.source, state, error=declared.error)

    is_unresponsive = server.state == "connected" and server.is_unresponsive
    return ServerStatus(
        name=declared.name,
        source=declared.source,
        state="connected but not answering" if is_unresponsive else server.state,
        transport=server.spec.transport,
        where=server.spec.location,
        tools=len(server.offer.tools),
        prompts=len(server.offer.prompts),
        resources=server.offer.has_resources,
        left_out=server.offer.left_out,
        error=server.last_error,
        stderr=server.stderr,
    )


def format_statuses(statuses: Sequence[ServerStatus]) -> str:
    """Return a Markdown report with a few paragraphs on each server."""
    paragraphs = []
    for status in statuses:
        address = f"{status.transport}, {inline_code(status.where)}, " if status.transport else ""
        paragraphs.append(f"{inline_code(status.name)}: {status.summary} ({address}from {status.source})")
        if status.error:
            paragraphs.append(f"Last error: {escape_around_code(status.error)}")
        if status.left_out:
            paragraphs.append(bullet_list("Left out:", [escape_markdown(item) for item in status.left_out]))
        if status.stderr and status.state != "connected":
            paragraphs.append(fenced(status.stderr))
    return "\n\n".join(paragraphs)
