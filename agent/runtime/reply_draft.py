"""Shows and stores a model's reply while it streams, over all the attempts that it takes."""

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

CONTINUE_REPLY_NOTE = (
    "A fault cut your reply off, and no call in it was run. Go on from exactly where it stopped, and repeat "
    "nothing."
)

_FACTS_WAIT_S = 0.2  # How long a finished reply waits for its model's prices and window to be known.
_SENTENCE_ENDINGS = (".", "!", "?", "`", ")", "。")
_VALID_CALL_ID = re.compile(r"[\w.:|-]{1,200}", re.ASCII)
_NEW_CALL_ID_CHARS = 9  # Nine letters and digits are the one form of id that all servers accept.


class ReplyDraft:
    """One reply in the making. If an attempt is cut off, the next goes on without showing anything twice."""

    def __init__(
        self, journal: Journal, models: SessionModels, repair_call: Callable[[ToolCall], ToolCall]
    ) -> None:
        # Entries that the request assumes. They are stored only once the model has begun to answer it.
        self.pending_repairs: list[Entry] = []

        self._journal = journal
        self._models = models
        self._repair_call = repair_call
        self._text_filter = RepeatFilter()
        self._thought_filter = RepeatFilter()
        self._unstored_deltas: list[Delta] = []  # These were shown, and are not in the ledger yet.
        self._any_attempt_began_call = False

        # These describe the current attempt.
        self._has_received_delta = False
        self._received_pieces: list[str] = []  # Text and thought, whether or not they were shown.

    async def attempt(self, model: Model, request: ModelRequest) -> Reply:
        """Send `request` once, show the reply as it streams, and store it.

        If the attempt fails, this stores what was shown and then raises ModelError.
        """
        self._received_pieces = []
        usage = None
        try:
            reply = await self._stream(model, request)
            await self._models.fetch_facts(model, _FACTS_WAIT_S)
            usage = self._models.priced_usage(model, request, reply)
            self._raise_if_wrongly_empty(model, reply)
        except ModelError as error:
            usage = usage or self._usage_of_failed_attempt(model, request, error)
            await self._store_cut_reply(model, usage)
            raise
        except BaseException as error:
            # The turn is about to end, so these are stored along with its ending.
            self._journal.store_with_next(*self._pop_unstored_entries())
            if self._has_received_delta or isinstance(error, asyncio.CancelledError):
                self._count_cost_of_interrupted(model, request)
            raise

        return await self._store_whole_reply(reply, usage)

    async def _stream(self, model: Model, request: ModelRequest) -> Reply:
        # If the last attempt stopped inside a code block, a call at the start of this one is only quoted.
        reads_calls = not ends_in_code(self._text_filter.shown)
        reply = await await_reply(
            model,
            request,
            self._models.settings.limits,
            self._journal.emit,
            self._on_delta,
            self._store_shown_text,
            reads_calls=reads_calls,
        )
        self._show(Delta(), is_last=True)  # This releases what the filters still hold back.
        return reply

    async def _on_delta(self, delta: Delta) -> None:
        self._has_received_delta = True
        if delta.is_call:
            self._any_attempt_began_call = True
        self._received_pieces.append(delta.text + delta.thought)

        self._show(delta)
        await self._journal.listeners_caught_up()

    def _show(self, delta: Delta, *, is_last: bool = False) -> None:
        """Show the user the part of `delta` that no earlier attempt has shown."""
        is_thought_over = is_last or bool(delta.text)
        thought = self._thought_filter.feed(delta.thought, is_last=is_thought_over)
        text = self._text_filter.feed(delta.text, is_last=is_last)

        if thought:
            self._journal.emit(ModelThought(thought))
        if text:
            self._journal.emit(ModelText(text))
        if thought or text:
            self._unstored_deltas.append(Delta(text, thought))

    def _raise_if_wrongly_empty(self, model: Model, reply: Reply) -> None:
        """Raise ModelError for an empty reply, unless the model had good reason to say nothing."""
        if not _is_empty(reply):
            return
        if self._shown_text_looks_finished() or self._is_claude_done_after_tools(model):
            return
        raise ModelError(f"{model.name} gave an empty reply. Try again, or choose another model.", "doubtful")

    def _shown_text_looks_finished(self) -> bool:
        """Whether an earlier attempt seems to have been cut at its very end, with nothing left to say."""
        if self._any_attempt_began_call:
            return False
        return self._text_filter.shown.rstrip().endswith(_SENTENCE_ENDINGS)

    def _is_claude_done_after_tools(self, model: Model) -> bool:
        """After tool results, Claude says nothing when it has finished. Asking again would change nothing."""
        is_claude = model.provider.wire == "messages" or "claude" in model.name.lower()
        if not is_claude or self._any_attempt_began_call or self._text_filter.shown:
            return False

        for stored in reversed(self._journal.history.open_turn()):
            if isinstance(stored.entry, Prompt):
                return False
            if isinstance(stored.entry, Reply) and stored.entry.calls:
                return True
        return False

    def _usage_of_failed_attempt(
        self, model: Model, request: ModelRequest, error: ModelError
    ) -> Usage | None:
        """The usage that the server reported, or else an estimate if anything was received."""
        usage = self._models.facts(model).add_cost(error.usage)
        if usage is None and self._has_received_delta:
            return self._models.estimate_usage(model, request, "".join(self._received_pieces))
        return usage

    def _count_cost_of_interrupted(self, model: Model, request: ModelRequest) -> None:
        """Count the estimated cost of an attempt that was interrupted, and show the user the new total."""
        usage = self._models.hold_unfinished_cost(model, request, "".join(self._received_pieces))
        window = self._models.facts(model).window
        if not usage or not window:
            return

        history = self._journal.history
        cost_usd = (history.cost_usd or 0) + (usage.cost_usd or 0)
        if cost_usd:
            tokens = history.conversation.tokens()
            self._journal.emit(ContextUsed(tokens, window, cost_usd, is_cost_partial=True))

    async def _store_whole_reply(self, reply: Reply, usage: Usage | None) -> Reply:
        """Store `reply` with its calls repaired and its usage added, and return it as it was stored."""
        calls = [self._repair_call(call) for call in reply.calls]
        changes = {
            "calls": _with_unique_ids(calls, self._journal.history.call_ids),
            "usage": usage,
            "repeated_text": self._text_filter.dropped_chars,
            "repeated_thought": self._thought_filter.dropped_chars,
        }
        reply = reply.model_copy(update=changes)

        if self._text_filter.has_shown_more_than(reply.text):
            await self._store_shown_text()  # A replay then shows these pieces in place of the reply.
        await self._journal.record(*self._pop_pending_repairs(), reply)
        return reply

    async def _store_cut_reply(self, model: Model, usage: Usage | None) -> None:
        """End a failed attempt. What was shown cannot be taken back, so the model is asked to continue it."""
        text = self._text_filter.end_attempt()
        thought = self._thought_filter.end_attempt()
        is_paid_for = self._has_received_delta or usage is not None
        self._unstored_deltas = []
        self._has_received_delta = False
        if not is_paid_for:
            return

        entries: list[Entry] = [Reply(model=model.name, text=text, thought=thought, usage=usage, is_cut=True)]
        if text.strip():
            entries.append(Note(text=CONTINUE_REPLY_NOTE))
        await self._journal.record(*self._pop_pending_repairs(), *entries)

    async def _store_shown_text(self) -> None:
        if entries := self._pop_unstored_entries():
            await self._journal.record(*entries)

    def _pop_unstored_entries(self) -> list[Entry]:
        """The entries that record what was shown since the last call. The caller must store them."""
        if not self._unstored_deltas:
            return []
        text = "".join(delta.text for delta in self._unstored_deltas)
        thought = "".join(delta.thought for delta in self._unstored_deltas)
        self._unstored_deltas = []
        return [*self._pop_pending_repairs(), Streamed(text=text, thought=thought)]

    def _pop_pending_repairs(self) -> list[Entry]:
        repairs = self.pending_repairs
        self.pending_repairs = []
        return repairs


def _is_empty(reply: Reply) -> bool:
    """Whether the model ended its reply normally, but wrote no text and tried no tool call."""
    if reply.finish != "stop":
        return False
    return not (reply.text.strip() or reply.calls or unreadable_call_reason(reply))


def _with_unique_ids(calls: list[ToolCall], earlier_ids: Set[str]) -> tuple[ToolCall, ...]:
    """Replace ids that are invalid or in use. Some servers give none, or the same ones in every reply."""
    calls_by_id: dict[str, ToolCall] = {}
    for call in calls:
        is_in_use = call.id in earlier_ids or call.id in calls_by_id
        if is_in_use or not _VALID_CALL_ID.fullmatch(call.id):
            call = call.model_copy(update={"id": uuid.uuid4().hex[:_NEW_CALL_ID_CHARS]})
        calls_by_id[call.id] = call
    return tuple(calls_by_id.values())
