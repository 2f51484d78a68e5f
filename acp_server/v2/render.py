"""Sends a session's events as the updates of ACP v2, where messages have ids and the agent owns terminals."""

import base64
import signal
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from acp_server.protocol.json_rpc import Json
from acp_server.v1.connected_client import ConnectedClient
from acp_server.v1.content import content_block, text_block
from acp_server.v1.render import RendererV1, SessionChange
from acp_server.v2.patches import patch_and_code_content
from agent.transcript import events
from agent.transcript.visible_text import spell_out
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, Part

_MAX_KEPT_OUTPUT_CHARS = 256_000


@dataclass(frozen=True)
class _SentMessage:
    kind: str  # It is "agent_message" or "agent_thought".
    chunks: list[str]

    def joined(self) -> "_SentMessage":
        """A copy whose whole text is one chunk."""
        return _SentMessage(self.kind, ["".join(self.chunks)])


@dataclass(frozen=True)
class TurnSnapshot:
    """What the client has been shown of a running turn, which is more than the ledger holds yet."""

    prompt_id: str
    streaming_kind: str
    messages: list[_SentMessage]  # Each has one chunk.
    terminal_output: dict[str, str]
    subagents: dict[str, "TurnSnapshot"]


class RendererV2(RendererV1):
    """Messages are numbered from the latest prompt's id, so that a replay gives each the id that it had."""

    _NEW_CALL_UPDATE = "tool_call_update"

    def __init__(
        self,
        client: ConnectedClient,
        session_id: str,
        on_change: Callable[[SessionChange], None],
        prompt_id: str,
    ) -> None:
        super().__init__(client, session_id, on_change)
        self._prompt_id = prompt_id
        self._messages: list[_SentMessage] = []  # These were sent since the latest prompt.
        self._notice_count = 0
        self._terminal_output: dict[str, str] = {}  # The keys are the ids of calls with open terminals.
        self._streaming_kind = ""  # The kind of the last message, while more chunks may be added to it.

    def show_prompt(self, message_id: str, parts: Sequence[Part]) -> None:
        """Send the user's message, and number the messages that follow from its id."""
        self._prompt_id = message_id
        self._messages = []
        self._notice_count = 0
        self._end_message()
        self._send("user_message", messageId=message_id, content=[content_block(part) for part in parts])

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelText(text):
                self._send_chunk("agent_message", text)
            case events.ModelThought(text):
                self._send_chunk("agent_thought", text)
            case events.DirectAnswer(text):
                self._end_message()
                self._send_chunk("agent_message", text)
                self._end_message()
            case events.UserText(parts):
                # This is a message to a subagent. The main session's prompts go straight to `show_prompt`.
                self.show_prompt(f"{self._prompt_id}.{len(self._messages) + 1}", parts)
            case events.CallShown() | events.Notice(lasting=True):
                self._end_message()
                super().show(event)
            case _:
                super().show(event)

    def snapshot(self, subagent_ids: Collection[str] = ()) -> TurnSnapshot:
        """Record what has been shown of the running turn, and of the turns of these subagents."""
        subagents = {
            subagent_id: renderer.snapshot()
            for subagent_id, renderer in self._subagent_renderers.items()
            if subagent_id in subagent_ids and isinstance(renderer, RendererV2)
        }
        messages = [message.joined() for message in self._messages]
        return TurnSnapshot(
            self._prompt_id, self._streaming_kind, messages, dict(self._terminal_output), subagents
        )

    def restore(self, snapshot: TurnSnapshot) -> None:
        """Send again what a replay has just erased from the client's view, and go on from there."""
        if snapshot.prompt_id == self._prompt_id:
            self._restore_messages(snapshot.messages)
            self._streaming_kind = snapshot.streaming_kind

        for call_id, text in snapshot.terminal_output.items():
            if call_id not in self._terminal_output:
                self._show_output(call_id, text)

        for subagent_id, subagent_snapshot in snapshot.subagents.items():
            renderer = self._subagent_renderers.get(subagent_id)
            if isinstance(renderer, RendererV2):
                renderer.restore(subagent_snapshot)

    def _restore_messages(self, messages: list[_SentMessage]) -> None:
        """Send each of `messages` that the replay left out, or sent with a different text."""
        replayed = [message.joined() for message in self._messages]
        self._messages = []
        for index, message in enumerate(messages):
            if index < len(replayed) and replayed[index] == message:
                self._messages.append(replayed[index])
            else:
                self._end_message()
                self._send_chunk(message.kind, message.chunks[0])

    def _end_message(self) -> None:
        """Make the next chunk begin a new message."""
        self._streaming_kind = ""

    def _send_chunk(self, kind: str, text: str) -> None:
        """Add `text` to the message that is being streamed, or to a new one if that is of another kind."""
        if self._streaming_kind != kind:
            self._streaming_kind = kind
            self._messages.append(_SentMessage(kind, []))
            # This update empties any message with the same id, so that a replay doubles nothing.
            self._send(kind, messageId=self._last_message_id(), content=[])
        self._messages[-1].chunks.append(text)
        self._send(f"{kind}_chunk", messageId=self._last_message_id(), content=text_block(text))

    def _last_message_id(self) -> str:
        return f"{self._prompt_id}.{len(self._messages)}"

    def _for_subagent(self, subagent: events.Subagent) -> RendererV1:
        return RendererV2(self._client, subagent.id, lambda _: None, subagent.run)

    def _announce_subagent(self, subagent: events.Subagent) -> None:
        super()._announce_subagent(subagent)
        self._client.send_update(subagent.id, "state_update", state="running")

    def _show_plan(self, entries: list[Json]) -> None:
        self._send("plan_update", plan={"type": "items", "planId": "plan", "entries": entries})

    def _card_content(self, card: Card) -> list[Json]:
        return patch_and_code_content(card)

    def _open_terminal(self, call_id: str, card: Card) -> Json:
        self._terminal_output.pop(call_id, None)
        command = spell_out(card.command or "")
        self._send("terminal_update", terminalId=call_id, command=command, cwd=card.cwd, output={"data": ""})
        return {}

    def _write_terminal(self, call_id: str, text: str) -> None:
        output = self._terminal_output.get(call_id, "") + text
        self._terminal_output[call_id] = output[-_MAX_KEPT_OUTPUT_CHARS:]

        # The text came through a pipe, where nothing adds the carriage returns that a terminal needs.
        data = text.replace("\r\n", "\n").replace("\n", "\r\n").encode(errors="replace")
        self._send("terminal_output_chunk", terminalId=call_id, data=base64.b64encode(data).decode())

    def _close_terminal(self, call_id: str, exit_code: int | None) -> Json:
        self._terminal_output.pop(call_id, None)
        status: Json = {"exitCode": exit_code}
        if exit_code is not None and exit_code < 0:  # A signal killed the command.
            with suppress(ValueError):
                status = {"signal": signal.Signals(-exit_code).name}
        self._send("terminal_update", terminalId=call_id, exitStatus=status)
        return {}

    def _new_notice_id(self, *, as_card: bool) -> str:
        self._notice_count += 1
        return f"notice-{self._prompt_id}.{self._notice_count}"

    def _final_status(self, result: Result) -> str:
        if result.status in ("cancelled", "skipped"):
            return "cancelled"
        return super()._final_status(result)
