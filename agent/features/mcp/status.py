"""How the servers are doing, for `/mcp` and `talaria mcp list`."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.base.markdown import bullets, code, fenced, plain, with_code
from agent.features.mcp.declared_servers import DeclaredServer
from tools.mcp.server import ManagedServer


@dataclass(frozen=True)
class ServerStatus:
    name: str
    source: str
    state: str
    transport: str = ""
    where: str = ""
    tools: int = 0
    prompts: int = 0
    resources: bool = False
    left_out: tuple[str, ...] = ()
    error: str = ""  # the latest, even if it has connected since
    stderr: str = ""

    @property
    def summary(self) -> str:
        counts = {"tool": self.tools, "prompt": self.prompts}
        has = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
        return ", ".join([self.state, *has, *["resources"] * self.resources])


def server_status(declared: DeclaredServer, server: ManagedServer | None) -> ServerStatus:
    if server is None:
        return ServerStatus(
            declared.name, declared.source, "off" if declared.spec else "invalid", error=declared.error
        )
    offer, is_silent = server.offer, server.is_silent and server.state == "connected"
    return ServerStatus(
        name=declared.name,
        source=declared.source,
        state=f"{server.state} but not answering" if is_silent else server.state,
        transport=server.spec.transport,
        where=server.spec.where,
        tools=len(offer.tools),
        prompts=len(offer.prompts),
        resources=offer.has_resources,
        left_out=offer.left_out,
        error=server.fault,
        stderr=server.stderr,
    )


def describe(statuses: Sequence[ServerStatus]) -> str:
    parts = []
    for each in statuses:
        how = f"{each.transport}, {code(each.where)}, " * bool(each.transport)
        parts += [
            f"{code(each.name)}: {each.summary} ({how}from {each.source})",
            f"Last error: {with_code(each.error)}" * bool(each.error),
            bullets("Left out:", [*map(plain, each.left_out)]),
            fenced(each.stderr) * bool(each.stderr and each.state != "connected"),
        ]
    return "\n\n".join(filter(None, parts))
