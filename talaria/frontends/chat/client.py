"""The chat's end of ACP. It knows nothing of the screen, which redraws when `changed` is set."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Self

from acp_server.client.connection import (
    AcpClient,
    ConnectionLostError,
    RemoteError,
    connect_to_host,
    is_resident_running,
)
from agent.base.errors import AgentError
from agent.host.host import Host
from agent.transcript.narrator import NON_ACP_STOP_REASONS, describe_ending
from talaria.frontends.chat.transcript import Json, Notice, Prompt, Transcript

PERMISSION, FORM = "session/request_permission", "elicitation/create"

_CAPABILITIES = {
    "session": {"notices": {}},
    "subagents": {},
    "elicitation": {"form": {}},
    "_meta": {"terminal_output": True, "talaria_turns": True, "talaria_cost": True},
}
_UNKNOWN_METHOD = -32601
_RETRY_S = 1


@dataclass(eq=False)
class Ask:
    """An approval or a question that waits for this user."""

    method: str
    params: Json
    answer: asyncio.Future[Json] = field(default_factory=asyncio.Future)


@dataclass(eq=False)
class Sent:
    """A prompt of ours whose turn has not begun."""

    prompt: Prompt
    is_shown: bool


class Client:
    def __init__(self, host: Host, defaults: Mapping[str, str], *, attaches: bool) -> None:
        self.transcript = Transcript()
        self.changed = asyncio.Event()
        self.asks: list[Ask] = []
        self.sent: dict[str, Sent] = {}  # by key
        self.returned: list[str] = []  # texts that never ran, and belong in the input again
        self.replies: asyncio.Queue[str] = asyncio.Queue()  # the last words of each turn
        self.is_linked = False
        self._host, self._defaults, self._attaches = host, defaults, attaches
        self._stack = AsyncExitStack()
        self._opening: Transcript | None = None
        self._one_opening = asyncio.Lock()
        self._roots: Sequence[str] = ()
        self._in_doubt: dict[str, str] = {}  # keys by text: sent again, such a prompt still runs only once
        self._held_summaries: dict[str, str] = {}  # by key, until the reply has said why the turn stopped
        self._is_stale = asyncio.Event()  # the transcript is no longer the session's history
        self._goes_alone = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._link = await self._connect()
        self.is_linked = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @property
    def address(self) -> str | None:
        """Of `talaria serve`, if the session runs there."""
        return self._link.address if self.is_linked else None

    @property
    def is_busy(self) -> bool:
        return self.transcript.is_running or self.transcript.has_running_subagent or bool(self.sent)

    @property
    def queued(self) -> list[str]:
        return [sent.prompt.text for sent in self.sent.values() if not sent.is_shown]

    def tell(self, severity: str, title: str, detail: str = "") -> None:
        self.transcript.add_aside(Notice(severity, title, detail))
        self.changed.set()

    async def new(self, cwd: str) -> None:
        await self._open("session/new", Transcript("", cwd), ())

    async def load(self, session_id: str, cwd: str, roots: Sequence[str]) -> None:
        await self._open("session/load", Transcript(session_id, cwd), roots)

    async def sessions(self, cwd: str | None, most: int) -> list[Json]:
        """Latest first, without those in which nothing was said."""
        found: list[Json] = []
        page: Json = {"nextCursor": None}
        while "nextCursor" in page and len(found) < most:
            page = await self._link.request("session/list", {"cwd": cwd, "cursor": page["nextCursor"]})
            found += [session for session in page["sessions"] if session.get("title")]
        return found[:most]

    async def set_option(self, name: str, value: str) -> None:
        transcript = self.transcript
        params = {"sessionId": transcript.id, "configId": name, "value": value}
        transcript.take_options(await self._link.request("session/set_config_option", params))
        self.changed.set()

    async def cancel(self) -> None:
        await asyncio.sleep(0)  # a prompt that was sent just now has yet to be written
        await self._link.cancel(self.transcript.id)

    async def prompt(self, text: str, links: Sequence[Json] = ()) -> None:
        """Returns at the end of its turn."""
        async with self._one_opening:
            transcript, key = self.transcript, self._in_doubt.pop(text, None) or uuid.uuid4().hex
        is_steering = text.startswith("/steer ")  # which joins the running turn, and has none of its own
        sent = Sent(Prompt(text, [link["name"] for link in links]), is_steering or not self.is_busy)
        self.sent[key] = sent
        if sent.is_shown:
            transcript.add_aside(sent.prompt)
        self.changed.set()
        blocks = [{"type": "text", "text": text}, *links]
        try:
            reply = await self._link.request(
                "session/prompt",
                {"sessionId": transcript.id, "prompt": blocks, "_meta": {"talaria": {"key": key}}},
            )
            never_ran = self._take_reply(transcript, reply)
        except ConnectionLostError:
            never_ran = True
            self._in_doubt |= {text: key} if key in self.sent else {}
        except RemoteError as error:
            never_ran = True
            transcript.add(Notice("error", describe_ending("failed"), str(error)))
        if summary := self._held_summaries.pop(key, None):
            transcript.add(Notice("info", summary))
        if self.sent.pop(key, None) and never_ran:
            self.returned.append(text)
        self.changed.set()

    def go_alone(self) -> None:
        """Stop waiting for a `talaria serve` that was lost."""
        self._goes_alone.set()

    async def keep_linked(self) -> None:
        while True:
            await self._link.wait_closed()
            self.is_linked = self.transcript.is_running = False
            self.tell(
                "warning",
                str(ConnectionLostError()),
                "Waiting for it to come back. Press Enter to go on without it.",
            )
            self._goes_alone.clear()
            while not self.is_linked:
                await self._relink()
            self.tell("info", "Connected again." if self.address else "Going on in this terminal alone.")

    async def keep_fresh(self) -> None:
        """After an undo, by anyone, show what is left."""
        while True:
            await self._is_stale.wait()
            self._is_stale.clear()
            with suppress(ConnectionLostError):  # which ends in a reload too
                await self._reload()

    def on_notification(self, method: str, params: Json) -> None:
        transcript = self._transcript_of(params.get("sessionId", ""))
        if transcript and method == "session/update":
            transcript.take(params["update"])
        elif transcript and method == "_talaria/turn":
            self._take_turn(transcript, params)
        elif transcript and method == "_talaria/cost":
            transcript.cost = params
        self.changed.set()

    async def on_request(self, method: str, params: Json) -> Json:
        if method not in (PERMISSION, FORM):
            raise RemoteError(_UNKNOWN_METHOD, f"The chat does not offer {method}.")
        self.asks.append(ask := Ask(method, params))
        self.changed.set()
        try:
            return await ask.answer
        finally:
            self.asks.remove(ask)
            self.changed.set()

    async def _connect(self) -> AcpClient:
        return await self._stack.enter_async_context(
            connect_to_host(
                self._host,
                self,
                name="terminal",
                capabilities=_CAPABILITIES,
                defaults=self._defaults,
                attach=self._attaches,
            )
        )

    async def _relink(self) -> None:
        await self._stack.aclose()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._goes_alone.wait(), _RETRY_S)
        try:
            if self._goes_alone.is_set() or await is_resident_running(self._host):
                self._link = await self._connect()
                await self._reload()
                self.is_linked = True
        except AgentError as error:
            self.tell("error", "Still not connected. Press Enter to try again.", str(error))
            self._goes_alone.clear()
            await self._goes_alone.wait()

    async def _reload(self) -> None:
        before = self.transcript
        try:
            await self.load(before.id, before.cwd, self._roots)
        except RemoteError as error:
            self.tell("error", "The session could not be opened again. Ctrl+S chooses another.", str(error))

    async def _open(self, method: str, opening: Transcript, roots: Sequence[str]) -> None:
        """If it fails, the session that was open stays so."""
        async with self._one_opening:
            before = self.transcript.id
            params = {"cwd": opening.cwd, "additionalDirectories": list(roots), "mcpServers": []}
            if before and before == opening.id:  # or what it does meanwhile would be mixed into the replay
                await self._link.request("session/close", {"sessionId": before})
            self._opening = opening
            try:
                reply = await self._link.request(method, params | {"sessionId": opening.id or None})
            finally:
                self._opening = None
            opening.id = reply.get("sessionId", opening.id)
            opening.take_options(reply)
            self.transcript, self._roots = opening, roots
            self.changed.set()
            if before not in ("", opening.id):
                self.sent.clear()  # they still run, in the session that is left
                with suppress(RemoteError):  # it was deleted
                    await self._link.request("session/close", {"sessionId": before})

    def _transcript_of(self, session_id: str) -> Transcript | None:
        opening = self._opening
        found = (opening.of(session_id) if opening else None) or self.transcript.of(session_id)
        return found or (opening if opening and not opening.id else None)

    def _take_turn(self, transcript: Transcript, news: Json) -> None:
        transcript.is_running = news["state"] == "running"
        transcript.end_message()
        if transcript.is_running:
            sent = self.sent.pop(news.get("key", ""), None)
            if sent and not sent.is_shown and news["isOwn"]:
                transcript.add(sent.prompt)
        elif news.get("rewound"):
            self._is_stale.set()
        elif news["stopReason"] == "end_turn" and (words := transcript.last_words):
            self.replies.put_nowait(words)
        if "summary" in news:
            self._take_summary(transcript, news)

    def _take_summary(self, transcript: Transcript, news: Json) -> None:
        if news["isOwn"] and news["stopReason"] not in ("end_turn", *NON_ACP_STOP_REASONS):
            self._held_summaries[news["key"]] = news["summary"]
        else:
            transcript.add(Notice("info", news["summary"]))

    def _take_reply(self, transcript: Transcript, reply: Json) -> bool:
        """Whether the prompt may have come to nothing."""
        own = reply.get("_meta", {}).get("talaria", {})
        reason = own.get("stopReason", reply["stopReason"])
        if own.get("repeated"):
            again = "Send it once more to run it again."
            transcript.add(Notice("info", "That prompt had arrived before the connection was lost", again))
        elif reason not in ("end_turn", *NON_ACP_STOP_REASONS):
            transcript.add(Notice("warning", describe_ending(reason)))
        return reason == "cancelled" or bool(own.get("repeated"))
