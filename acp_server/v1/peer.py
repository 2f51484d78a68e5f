"""The client at the other end: what it has said it can do, and the way to reach it."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from acp.connection import Connection

from acp_server.protocol import schema
from acp_server.protocol.json_rpc import Json
from agent.transcript.events import Subagent


@dataclass(frozen=True)
class Abilities:
    name: str = "client"
    reads_files: bool = False
    writes_files: bool = False
    notices: bool = False
    compaction: bool = False
    subagents: bool = False
    forms: bool = False
    terminal_login: bool = False
    # Conventions of our own.
    changed_files: bool = False
    turns: bool = False
    cost: bool = False
    # Two conventions of Zed's, which predate their ACP equivalents or have none.
    display_terminal: bool = False
    zed_terminal_login: bool = False
    state_updates: bool = False  # each session reports its own state, as in version 2

    @classmethod
    def of(cls, request: schema.InitializeRequest) -> "Abilities":
        offer, offers = (partial(each, "clientCapabilities") for each in (request.offer, request.offers))
        name = request.offer("clientInfo", "name")
        return cls(
            name=name if isinstance(name, str) else "client",
            reads_files=offer("fs", "readTextFile") is True,
            writes_files=offer("fs", "writeTextFile") is True,
            notices=bool(offers("session", "notices")),
            compaction=bool(offers("session", "compaction")),
            subagents=bool(offers("subagents")),
            forms=bool(offers("elicitation", "form")),
            terminal_login=offer("auth", "terminal") is True,
            changed_files=offer("_meta", "talaria_changed") is True,
            turns=offer("_meta", "talaria_turns") is True,
            cost=offer("_meta", "talaria_cost") is True,
            display_terminal=offer("_meta", "terminal_output") is True,
            zed_terminal_login=offer("_meta", "terminal-auth") is True,
        )


class Outlet(Protocol):
    def post(self, message: Json) -> None:
        """Queue `message` behind all that was sent before it."""

    async def caught_up(self) -> None: ...


class Client:
    connection: Connection  # set as soon as the handlers that it routes to exist

    def __init__(self, transport: Outlet) -> None:
        self.abilities = Abilities()
        self.transport = transport

    def update(self, session_id: str, kind: str, /, **fields: Any) -> None:
        self.notify("session/update", {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}})

    def notify(self, method: str, params: Json) -> None:
        self.transport.post({"jsonrpc": "2.0", "method": method, "params": params})

    def child_is(self, child: Subagent, state: Json) -> None:
        if self.abilities.state_updates:
            self.update(child.id, "state_update", **state)
        self.update(child.parent, "subagent_update", sessionId=child.id, state=state)

    async def request(self, method: str, session_id: str, **fields: Any) -> Json:
        """Raises RequestError if the client answers with one, and ConnectionError if it has gone."""
        result = await self.connection.send_request(method, {"sessionId": session_id, **fields})
        return result if isinstance(result, dict) else {}
