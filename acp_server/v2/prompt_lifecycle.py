"""Version 2's life of a prompt: answered once it is in the conversation, then followed by states."""

import asyncio
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from acp_server.protocol.json_rpc import Json
from acp_server.v1.base_handlers import usage_fields
from acp_server.v1.content import block_of
from acp_server.v1.peer import Client
from acp_server.v1.render import Change
from acp_server.v1.routes import code_of
from acp_server.v2.render import RendererV2
from agent.models.scripted import is_scripted
from agent.session.session import Session
from agent.session.turn import Turn
from agent.transcript import events
from agent.transcript.narrator import NON_ACP_STOP_REASONS
from agent.transcript.submission import Submission, TurnResult
from sessions.ledger.entries import Entry, Prompt
from sessions.ledger.values import Part, Speech


@dataclass(eq=False)
class _Submission:
    parts: tuple[Part | str, ...]
    turn: Submission
    message_id: asyncio.Future[str] = field(default_factory=asyncio.Future)


class Lifecycle:
    """One session's listener. A prompt's message id is its place in the ledger, which outlasts a restart."""

    session: Session  # set by `follow`, before anything is shown

    def __init__(self, client: Client, session_id: str, show_change: Callable[[Change], None]) -> None:
        self._client = client
        self._session_id = session_id
        self._renderer = RendererV2(client, session_id, show_change, "start")
        self._queued: list[_Submission] = []
        self._by_key: dict[str, _Submission] = {}
        self._running: _Submission | None = None
        self._asking: list[events.Subagent | None] = []  # who waits for the user; None is the session itself
        self._places: dict[int, int] = {}  # of prompts, by the identity of their parts
        self._indexed = 0
        self._withdrawn: set[str] = set()  # the ids of prompts that were refused, but are stored
        self._after_withdrawn = False
        self._replayer: asyncio.Task[object] | None = None
        self._held: list[Callable[[], None]] = []

    def follow(self, session: Session) -> None:
        self.session = session
        session.journal.on_stored = self._stored

    async def caught_up(self) -> None:
        await self._renderer.caught_up()

    def show(self, event: events.Event) -> None:
        after_withdrawn, self._after_withdrawn = self._after_withdrawn, False
        if isinstance(event, events.UserText):
            message_id = self._id_of(event.parts)
            if message_id in self._withdrawn:
                self._after_withdrawn = True
            else:
                self._in_order(partial(self._renderer.show_prompt, message_id, event.parts))
        elif not (after_withdrawn and isinstance(event, events.Notice)):  # that it was cancelled
            self._in_order(partial(self._renderer.show, event))

    async def prompt(self, parts: Sequence[Part], key: str | None) -> str:
        """Returns the message's id. Raises CancelledError if the prompt is withdrawn from the queue."""
        submission = self._by_key.get(key) if key else None
        if submission is None:
            # Nothing is awaited before the turn exists, so a cancel sent right behind this finds it.
            submission = _Submission(_as_sent(parts), self.session.submit(parts))
            submission.turn.task.add_done_callback(lambda _: self._ended(submission, key))
            self._queued.append(submission)
            if key:
                self._by_key[key] = submission
        turn, message_id = submission.turn, submission.message_id
        either: list[asyncio.Future[Any]] = [message_id, turn.task]
        while not message_id.done() and not turn.task.done():
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:  # $/cancel_request
                turn.cancel()
        if message_id.done():
            return message_id.result()
        ending = turn.task.result()
        if ending.reason != "end_turn":
            raise ending.error or asyncio.CancelledError
        if not isinstance(turn, Turn):  # it was answered beside the running turn, and is not stored
            message_id.set_result(f"aside-{uuid.uuid4().hex[:12]}")
            content = [block_of(part) for part in parts]
            self._client.update(
                self._session_id, "user_message", messageId=message_id.result(), content=content
            )
            return message_id.result()
        await self.session.journal.catch_up()  # it steered a turn of another process, which stored it
        entries = (stored.entry for stored in reversed(self.session.journal.history.stored))
        told = next(e for e in entries if isinstance(e, Prompt) and _as_sent(e.parts) == submission.parts)
        return self._id_of(told.parts)

    async def replay(self) -> None:
        """One at a time. What happens meanwhile is held back until the history is told."""
        running = {child.id for child in self.session.subagents.tree.running}
        progress = self._renderer.progress(running) if self._running or running else None
        self._replayer = asyncio.current_task()
        try:
            await self.session.replay(pauses=False)
            self._client.update(self._session_id, "replay_complete")
            if progress:
                self._renderer.restore(progress)
        finally:
            held, self._held, self._replayer = self._held, [], None
            for send in held:
                send()

    def report_state(self) -> None:
        for child in self._asking:
            if child:
                self._client.child_is(child, {"state": "requires_action"})
        if self._running:
            self._report_work()
        else:  # a turn that is open and not ours is another process's
            self._report({"state": "unknown" if self.session.journal.history.open_turn() else "idle"})

    @contextmanager
    def waiting(self, child: events.Subagent | None) -> Iterator[None]:
        goes_on = True
        self._asking.append(child)
        if child is None:
            self._report_work()
        try:
            yield
        except asyncio.CancelledError:
            goes_on = False
            raise
        finally:
            self._asking.remove(child)
            if child is None and goes_on:
                self._report_work()

    def _report_work(self) -> None:
        if self._running:
            self._report({"state": "requires_action" if None in self._asking else "running"})

    async def _stored(self, entry: Entry) -> None:
        latest = self.session.journal.history.stored[-1].entry
        if not isinstance(entry, Prompt) or not isinstance(latest, Prompt):  # a stray comes with its ending
            return
        if submission := next((each for each in self._queued if each.parts == _as_sent(entry.parts)), None):
            self._queued.remove(submission)
            self.show(events.UserText(latest.parts))
            submission.message_id.set_result(self._id_of(latest.parts))
            if self._running is None:  # else it steers the turn that runs
                self._running = submission
                self._report_work()

    def _ended(self, submission: _Submission, key: str | None) -> None:
        ending = submission.turn.task.result()
        if submission is self._running:
            self._running = None
            self._report(_idle(ending, scripted=is_scripted(self.session.options.model)))
        elif submission in self._queued:
            self._queued.remove(submission)
            if key and ending.reason != "end_turn":  # it never entered, so a retry is a new prompt
                del self._by_key[key]

    def _report(self, state: Json) -> None:
        self._in_order(partial(self._client.update, self._session_id, "state_update", **state))

    def _in_order(self, send: Callable[[], None]) -> None:
        if self._replayer and self._replayer is not asyncio.current_task():
            self._held.append(send)
        else:
            send()

    def _id_of(self, parts: tuple[Part, ...]) -> str:
        """`parts` must be those of a stored prompt, and not a copy: the same words can be said twice."""
        history = self.session.journal.history
        for stored in history.stored[self._indexed :]:
            if isinstance(stored.entry, Prompt):
                self._places[id(stored.entry.parts)] = stored.seq
                if stored.entry.withdrawn:
                    self._withdrawn.add(f"m{stored.seq}")
        self._indexed = history.head
        return f"m{self._places[id(parts)]}"


def _as_sent(parts: Sequence[Part]) -> tuple[Part | str, ...]:
    """The same before and after speech is put into words."""
    return tuple(part.digest if isinstance(part, Speech) else part for part in parts)


def _idle(ending: TurnResult, *, scripted: bool) -> Json:
    state: Json = {
        "state": "idle",
        "stopReason": "_" * (ending.reason in NON_ACP_STOP_REASONS) + ending.reason,
    }
    if error := ending.error:
        state |= {"stopReason": "error", "error": {"code": code_of(error), "message": str(error)}}
    own: Json = {"usage": usage_fields(ending.usage)} if ending.usage else {}
    if scripted:
        own["scripted"] = True
    return state | ({"_meta": {"talaria": own}} if own else {})
