"""Events as ACP v1 session updates."""

import json
import signal
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, assert_never

from acp_server.protocol.json_rpc import Json
from acp_server.v1.content import block_of, text_block
from acp_server.v1.peer import Client
from agent.base.markdown import fenced
from agent.subagents.display import Flattener
from agent.transcript import events
from agent.transcript.visible_text import spell_out, visible_json
from sessions.ledger.entries import Result
from sessions.ledger.values import Card, ToolCall
from tools.contract.long_output import strip_terminal_codes

Change = events.OptionsChanged | events.CommandsChanged

_LIVE_TEXT_CHARS = 8_000
_MOST_CHANGED = 200
_ERRORS = ("failed", "interrupted")
_STOP_REASONS = {"cancelled": "cancelled", "stopped": "max_turn_requests"}


@dataclass
class _OpenCall:
    card: Card
    terminal: bool  # its output goes to the client's display terminal
    output: str = ""
    children: list[Json] = field(default_factory=list)


class Renderer:
    """One session's listener. That of version 2 overrides what differs there."""

    _NEW_CALL = "tool_call"

    def __init__(self, client: Client, session_id: str, show_change: Callable[[Change], None]) -> None:
        self._client = client
        self._show_change = show_change
        self._session_id = session_id
        self._open: dict[str, _OpenCall] = {}
        self._in_message = False
        self._children: dict[str, Renderer] = {}  # at every depth
        self._flattener = Flattener(with_words=True)

    async def caught_up(self) -> None:
        await self._client.transport.caught_up()

    def show(self, event: events.Event) -> None:
        match event:
            case events.ModelText(text):
                self._send("agent_message_chunk", content=text_block(text))
            case events.ModelThought(text):
                self._send("agent_thought_chunk", content=text_block(text))
            case events.DirectAnswer(text):
                self._send("agent_message_chunk", content=text_block("\n\n" * self._in_message + text))
            case events.UserText(parts):
                for part in parts:
                    self._send("user_message_chunk", content=block_of(part))
            case events.CallShown(call, card):
                self._show_call(call, card)
            case events.CallRunning(call_id):
                self._update_call(call_id, status="in_progress", content=self._content(call_id))
            case events.CallOutput(call_id, text):
                self._show_output(call_id, text)
            case events.CallEnded(result, changed):
                self._end_call(result, changed)
            case events.PlanChanged(steps):
                self._show_plan(
                    [{"content": s.text, "status": s.status, "priority": "medium"} for s in steps]
                )
            case events.ContextUsed(tokens, window):
                self._send("usage_update", used=tokens, size=window, **_cost_field(event))
            case events.TitleChanged(title):
                self._send("session_info_update", title=title)
            case events.TurnUndoable(turn_id):
                self._name_turn(turn_id)
            case events.OptionsChanged() | events.CommandsChanged():
                self._show_change(event)
            case events.Notice():
                self._show_notice(event)
            case events.SubagentStarted() | events.FromSubagent() | events.SubagentEnded():
                self._show_child(event)
            case _:
                assert_never(event)

    def _show_child(self, event: events.SubagentEvent) -> None:
        if not self._client.abilities.subagents:
            for flat in self._flattener.flatten(event):
                self.show(flat)
            return
        child = event.child
        parent, own = self._children.get(child.parent, self), self._children.get(child.id)
        match event:
            case events.SubagentStarted():
                own = self._children[child.id] = self._of_child(child)
                parent._announce(child)
                goal = [text_block(child.goal)]
                own._send("session_message", messageId=child.run, senderSessionId=child.parent, content=goal)
            case events.FromSubagent(_, inner) if own and not isinstance(
                inner, events.TitleChanged | events.TurnUndoable
            ):
                own.show(inner)
            case events.SubagentEnded(_, status, text):
                error = {"error": {"code": -32603, "message": text or status}} if status in _ERRORS else {}
                reason = "error" if error else _STOP_REASONS.get(status, "end_turn")
                parent._in_message = False
                self._client.child_is(child, {"state": "idle", "stopReason": reason, **error})

    def _of_child(self, child: events.Subagent) -> "Renderer":
        return Renderer(self._client, child.id, lambda _: None)

    def _announce(self, child: events.Subagent) -> None:
        about = {"title": child.name, "description": child.goal[:200], "cwd": child.worktree or None}
        self._send(
            "subagent_update",
            sessionId=child.id,
            capabilities={"cancel": {}},
            state={"state": "running"},
            **about,
        )
        if call := self._open.get(child.call_id):
            call.children.append({"type": "session", "sessionId": child.id})
            self._update_call(child.call_id, content=self._content(child.call_id))

    def _send(self, update: str, /, **fields: Any) -> None:
        self._in_message = update == "agent_message_chunk"
        self._client.update(self._session_id, update, **fields)

    def _name_turn(self, turn_id: str) -> None:
        """It draws nothing, so unlike other updates it does not end the message before it."""
        if self._client.abilities.changed_files:
            self._client.update(
                self._session_id, "session_info_update", _meta={"talaria": {"turnId": turn_id}}
            )

    def _show_plan(self, entries: list[Json]) -> None:
        self._send("plan", entries=entries)

    def _details(self, card: Card) -> list[Json]:
        return details_of(card)

    def _update_call(self, call_id: str, **fields: Any) -> None:
        if call_id in self._open:
            self._send("tool_call_update", toolCallId=call_id, **fields)

    def _content(self, call_id: str) -> list[Json]:
        call = self._open.get(call_id)
        if call and call.terminal:
            return [{"type": "terminal", "terminalId": call_id}]
        return self._details(call.card) + call.children if call else []

    def _show_call(self, call: ToolCall, card: Card) -> None:
        terminal = card.command is not None and self._client.abilities.display_terminal
        self._open[call.id] = _OpenCall(card, terminal)
        fields = {**describe_call(call.id, card), "name": call.name, "content": self._content(call.id)}
        with suppress(ValueError, RecursionError):
            arguments = json.loads(call.arguments, parse_constant=int)
            if call.arguments.count("[") + call.arguments.count("{") < 100:  # clients limit nesting
                fields["rawInput"] = visible_json(arguments)  # editors show it beside an approval
        if terminal:
            fields |= self._open_terminal(call.id, card)
        self._send(self._NEW_CALL, status="pending", **fields)

    def _open_terminal(self, call_id: str, card: Card) -> Json:
        """Returns fields for the update that shows the call."""
        return {"_meta": {"terminal_info": {"terminal_id": call_id, "cwd": card.cwd}}}

    def _write_terminal(self, call_id: str, text: str) -> None:
        self._update_call(call_id, _meta={"terminal_output": {"terminal_id": call_id, "data": text}})

    def _close_terminal(self, call_id: str, exit_code: int | None) -> Json:
        """Returns fields for the update that ends the call."""
        return {"_meta": {"terminal_exit": {"terminal_id": call_id, **_exit_status(exit_code)}}}

    def _last_status(self, result: Result) -> str:
        return "completed" if result.status == "done" else "failed"

    def _show_output(self, call_id: str, text: str) -> None:
        if call := self._open.get(call_id):
            call.output = (call.output + text)[-_LIVE_TEXT_CHARS:]
            if call.terminal:
                self._write_terminal(call_id, text)
            else:  # each update replaces the card's content
                self._update_call(call_id, content=[text_content(fenced(strip_terminal_codes(call.output)))])

    def _end_call(self, result: Result, changed: tuple[str, ...]) -> None:
        call_id, call = result.call_id, self._open.get(result.call_id)
        if call is None:
            return
        text = result.text if result.display is None else result.display
        fields: Json = {"status": self._last_status(result)}
        if call.terminal:
            if not call.output or result.exit_code is None:  # a replay, or an ending that needs words
                self._show_output(call_id, "\n" + text.rpartition("\n")[2] if call.output else text)
            fields |= self._close_terminal(call_id, result.exit_code)
        if call.terminal and result.status in ("done", "failed"):
            fields["content"] = self._content(call_id)
        else:
            fields["content"] = (
                self._details(call.card) + call.children + [text_content(fenced(text))] * bool(text)
            )
        if call.card.kind == "edit":  # an image that it has made, and not one that it only looked at
            fields["content"] += [{"type": "content", "content": block_of(image)} for image in result.images]
        is_news = changed and not call.card.diffs and (result.status == "done" or call.card.command)
        if is_news and self._client.abilities.changed_files:
            fields.setdefault("_meta", {})["talaria"] = {"changed": list(changed[:_MOST_CHANGED])}
        self._update_call(call_id, **fields)
        del self._open[call_id]

    def _notice_id(self, *, as_card: bool) -> str:
        return f"notice-{uuid.uuid4().hex[:12]}" if as_card else uuid.uuid4().hex

    def _show_notice(self, notice: events.Notice) -> None:
        if notice.is_compaction and self._client.abilities.compaction:
            summary = [text_block(f"{notice.title}.\n\n{fenced(notice.detail)}")]
            self._send(
                "compaction_update",
                compactionId=self._notice_id(as_card=False),
                status="completed",
                summary=summary,
            )
            return
        # An ACP notice may vanish like a toast, so what belongs to the history is always a card.
        if self._client.abilities.notices and not notice.lasting:
            self._send(
                "notice", severity=notice.severity, title=notice.title, description=notice.detail or None
            )
            return
        self._send(
            self._NEW_CALL,
            toolCallId=self._notice_id(as_card=True),
            title=notice.title,
            kind="other",
            status="failed" if notice.severity == "error" else "completed",
            content=[text_content(fenced(notice.detail))] * bool(notice.detail),
        )


def describe_call(call_id: str, card: Card) -> Json:
    locations = [place.model_dump(exclude_none=True) for place in card.locations]
    return {"toolCallId": call_id, "title": spell_out(card.title), "kind": card.kind, "locations": locations}


def details_of(card: Card) -> list[Json]:
    diffs = [{"type": "diff", "path": d.path, "oldText": d.old, "newText": d.new or ""} for d in card.diffs]
    return [*diffs, *([text_content(fenced(card.code))] if card.code else [])]


def text_content(markdown: str) -> Json:
    return {"type": "content", "content": text_block(markdown)}


def _cost_field(used: events.ContextUsed) -> Json:
    if used.cost_usd is None:
        return {}
    cost: Json = {"amount": used.cost_usd, "currency": "USD"}
    if used.is_cost_partial:
        cost["_meta"] = {"talaria": {"orMore": True}}
    return {"cost": cost}


def _exit_status(code: int | None) -> Json:
    if code is None or code >= 0:
        return {"exit_code": code, "signal": None}
    return {"exit_code": None, "signal": signal.strsignal(-code)}
