"""One try at a reply: shown as it streams, stored as it streams, and never showing anything twice."""

import asyncio
import re
import uuid
from collections.abc import Callable, Set

from agent.base.errors import ModelError
from agent.models.interface import Delta, Model
from agent.models.session_models import SessionModels
from agent.models.text_calls.markup_filter import ends_in_code
from agent.models.timeouts import await_reply
from agent.runtime.repeat_filter import RepeatFilter
from agent.transcript.events import ContextUsed, ModelText, ModelThought
from agent.transcript.journal import Journal
from agent.transcript.messages import ModelRequest
from agent.transcript.reply_errors import unreadable_call_reason
from sessions.ledger.entries import Entry, Note, Prompt, Reply, Streamed
from sessions.ledger.values import ToolCall, Usage

_FACTS_WAIT_S = 0.2
CONTINUE_REPLY_NOTE = (
    "A fault cut your reply off, and no call in it was run. Go on from exactly where it stopped, and repeat "
    "nothing."
)


class ReplyDraft:
    """A reply over all the tries that it takes."""

    def __init__(
        self, journal: Journal, models: SessionModels, repair: Callable[[ToolCall], ToolCall]
    ) -> None:
        self.prelude: list[Entry] = []  # stored only if the model answers the request that supposes it
        self._journal = journal
        self._models = models
        self._repair = repair
        self._text, self._thought = RepeatFilter(), RepeatFilter()
        self._unstored: list[Delta] = []
        self._written: list[str] = []  # in this try, whether or not it was shown
        self._has_begun = False  # this try
        self._has_begun_call = False  # any

    async def attempt(self, model: Model, request: ModelRequest) -> Reply:
        """Raises ModelError, once what was shown is stored."""
        limits, usage = self._models.settings.limits, None
        self._written = []
        reads_calls = not ends_in_code(self._text.shown)  # or this try may go on with a quoted call
        try:
            reply = await await_reply(
                model, request, limits, self._journal.emit, self._take, self._store, reads_calls=reads_calls
            )
            self._show(Delta(), is_last=True)
            await self._models.fetch_facts(model, _FACTS_WAIT_S)
            usage = self._models.priced_usage(model, request, reply)
            if _is_empty(reply) and not (self._looks_whole() or self._ends_claudes_turn(model)):
                raise ModelError(
                    f"{model.name} gave an empty reply. Try again, or choose another model.", "doubtful"
                )
        except ModelError as error:
            usage = usage or self._models.facts(model).priced(error.usage)
            if usage is None and self._has_begun:
                usage = self._models.estimate_usage(model, request, "".join(self._written))
            await self._store_cut(model, usage)
            raise
        except BaseException as error:
            self._journal.store_with_next(*self._unstored_entries())  # the turn is about to end
            if self._has_begun or isinstance(error, asyncio.CancelledError):
                self._count_unfinished(model, request)
            raise
        changes = {
            "calls": tuple(map(self._repair, reply.calls)),
            "usage": usage,
            "repeated_text": self._text.dropped_chars,
            "repeated_thought": self._thought.dropped_chars,
        }
        reply = _with_unique_ids(reply.model_copy(update=changes), self._journal.history.call_ids)
        if self._text.has_shown_more_than(reply.text):
            await self._store()  # so that a replay can show the pieces in place of the reply
        await self._record(reply)
        return reply

    def _count_unfinished(self, model: Model, request: ModelRequest) -> None:
        usage = self._models.hold_unfinished_cost(model, request, "".join(self._written))
        history = self._journal.history
        window = self._models.facts(model).window
        if usage and window and (usage.cost_usd or history.cost_usd):
            cost_usd = (history.cost_usd or 0) + (usage.cost_usd or 0)
            self._journal.emit(
                ContextUsed(history.conversation.tokens(), window, cost_usd, is_cost_partial=True)
            )

    def _looks_whole(self) -> bool:
        """After a reply that was cut at its very end, there is nothing left to say."""
        return not self._has_begun_call and self._text.shown.rstrip().endswith(tuple(".!?`)。"))

    def _ends_claudes_turn(self, model: Model) -> bool:
        """After tool results, Claude says nothing when it has finished. Asking again would change nothing."""
        is_claude = model.provider.wire == "messages" or "claude" in model.name.lower()
        if not is_claude or self._has_begun_call or self._text.shown:
            return False

        for stored in reversed(self._journal.history.open_turn()):
            if isinstance(stored.entry, Prompt):
                return False
            if isinstance(stored.entry, Reply) and stored.entry.calls:
                return True
        return False

    async def _take(self, delta: Delta) -> None:
        self._has_begun, self._has_begun_call = True, self._has_begun_call or delta.is_call
        self._written.append(delta.text + delta.thought)
        self._show(delta)
        await self._journal.listeners_caught_up()

    def _show(self, delta: Delta, *, is_last: bool = False) -> None:
        thought = self._thought.feed(delta.thought, is_last=is_last or bool(delta.text))
        text = self._text.feed(delta.text, is_last=is_last)
        if thought:
            self._journal.emit(ModelThought(thought))
        if text:
            self._journal.emit(ModelText(text))
        if thought or text:
            self._unstored.append(Delta(text, thought))

    async def _store(self) -> None:
        if entries := self._unstored_entries():
            await self._journal.record(*entries)

    def _unstored_entries(self) -> list[Entry]:
        deltas, self._unstored = self._unstored, []
        if not deltas:
            return []
        prelude, self.prelude = self.prelude, []
        text, thought = "".join(d.text for d in deltas), "".join(d.thought for d in deltas)
        return [*prelude, Streamed(text=text, thought=thought)]

    async def _store_cut(self, model: Model, usage: Usage | None) -> None:
        """What the user has seen cannot be taken back, so the model is asked to go on from it."""
        text, thought, self._unstored = self._text.end_attempt(), self._thought.end_attempt(), []
        has_begun, self._has_begun = self._has_begun, False
        if has_begun or usage:  # it is paid for, whether or not anything was shown
            cut = Reply(model=model.name, text=text, thought=thought, usage=usage, is_cut=True)
            await self._record(cut, *[Note(text=CONTINUE_REPLY_NOTE)] * bool(text.strip()))

    async def _record(self, *entries: Entry) -> None:
        prelude, self.prelude = self.prelude, []
        await self._journal.record(*prelude, *entries)


def _is_empty(reply: Reply) -> bool:
    return reply.finish == "stop" and not (reply.text.strip() or reply.calls or unreadable_call_reason(reply))


def _with_unique_ids(reply: Reply, used: Set[str]) -> Reply:
    """Some servers give no ids, or the same ones in every reply."""
    calls, taken = [], set[str]()
    for call in reply.calls:
        if call.id in used or call.id in taken or not re.fullmatch(r"[\w.:|-]{1,200}", call.id, re.ASCII):
            call = call.model_copy(update={"id": uuid.uuid4().hex[:9]})  # the one form that all servers take
        taken.add(call.id)
        calls.append(call)
    return reply.model_copy(update={"calls": tuple(calls)})
