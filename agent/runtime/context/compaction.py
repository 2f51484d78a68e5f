"""Decides when a conversation is compacted and how far: rarely, and each time by a large step."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from agent.base.errors import AgentError, ModelError
from agent.config.model_facts import room_for_reply
from agent.models.http.error_classification import window_named_in
from agent.models.interface import Model
from agent.models.scripted import is_scripted
from agent.models.session_models import SessionModels
from agent.runtime.context.kept_verbatim import latest_request, opening
from agent.runtime.context.summary import digest, items_of, summary_request
from agent.runtime.plugin_interfaces.context_engine import Excerpt
from agent.transcript.compacted_messages import (
    compact_messages,
    cut_middle,
    image_hash,
    images_in,
    messages_size,
    with_attachments_cut,
)
from agent.transcript.conversation import Conversation
from agent.transcript.events import ContextUsed, Notice
from agent.transcript.journal import Journal
from agent.transcript.messages import Message, ToolMessage, UserMessage
from sessions.ledger.entries import Compacted, Reply

_SMALLEST_WINDOW = 3_000  # a request below this is not worth asking a server for its window
_LEAST_ROOM_BYTES = 3_000
_MOST_SUMMARY_BYTES = 12_000
_LEAST_CAP_BYTES = 400
_MOST_BYTES_PER_TOKEN = 4
_BRIM = 0.95  # of the window
_LEAST_ROUNDS = 4  # that fit in the room


def compaction_threshold(window: int) -> int:
    """The tokens at which a conversation is compacted. The rest is left for the reply."""
    return window - room_for_reply(window)


@dataclass(frozen=True)
class _Space:
    """How the room for messages is shared, in bytes."""

    held: int  # by the latest request
    free: int
    attachment_bytes: int | None = None  # that each is cut to, if they must be


@dataclass(frozen=True)
class Compactor:
    journal: Journal
    models: SessionModels
    forget_files: Callable[[], None]  # what the model has read may be gone from its view
    engine: Callable[[Excerpt], Awaitable[str]]  # a plugin's summary, or nothing

    async def make_room(self, model: Model) -> None:
        """Before each request. Raises ModelError if that cannot be made to fit."""
        conversation = self._conversation
        tokens = conversation.tokens()
        facts = (
            await self.models.fetch_facts(model) if tokens > _SMALLEST_WINDOW else self.models.facts(model)
        )
        window, fixed_tokens = facts.window, conversation.fixed_size // _MOST_BYTES_PER_TOKEN
        if window and window // 2 < fixed_tokens:
            detail = "Shorten AGENTS.md and its like, or choose a model with a larger window."
            self.models.warn_once(f"The system prompt takes most of the window of {model.name}", detail)
        if window and window <= fixed_tokens:  # so it cannot be the real one
            return
        if window and tokens > compaction_threshold(window):
            await self._refuse_if_hopeless(model, window)
            space = self._space(window)
            if conversation.size() - conversation.fixed_size > space.held + space.free:
                reason = f"It held about {tokens:,} of {window:,} tokens."
                await self._compact(model, space, reason, is_forced=tokens > window * _BRIM)
        elif len(images_in(conversation.messages())) > model.provider.most_images:
            reason = f"It held more images than the {model.provider.most_images} that a request may."
            masking = self._masking(model, _Space(0, 8 * conversation.size()), reason)
            if images_in(compact_messages(conversation.messages(), masking, {})) != images_in(
                conversation.messages()
            ):
                await self._record(masking, model)

    async def after_overflow(self, model: Model, error: ModelError) -> bool:
        """Whether the request is now worth sending again."""
        if named := window_named_in(error.detail):
            self.models.learn_window(model, named)
        conversation, window = self._conversation, self.models.facts(model).window
        if window:
            await self._refuse_if_hopeless(model, window)
        space = self._space(window or conversation.tokens())
        there_is = conversation.size() - conversation.fixed_size - space.held  # the estimate was wrong
        space = replace(space, free=max(min(there_is, space.free), _LEAST_ROOM_BYTES))
        return await self._compact(model, space, f"{model.name} said that it was too long.", is_forced=True)

    async def compact_on_request(self, model: Model, focus: str) -> str:
        conversation = self._conversation
        before, messages = conversation.tokens(), conversation.messages()
        if not any(isinstance(message, Reply) for message in messages):
            return "There is nothing to compact."
        window = (await self.models.fetch_facts(model)).window
        room = self._room(compaction_threshold(window)) if window else 8 * _MOST_SUMMARY_BYTES
        entry = Compacted(method="summary", reason="You asked for it.", attachment_bytes=room // 8)
        summary = await self._summary(entry, model, room, focus)
        masking = entry.model_copy(update={"method": "masked"})
        await self._record(self._with_summary(entry, summary, room) if summary else masking, model)
        lead = "" if summary else "No summary was to be had, so only tool output is left out. "
        return f"{lead}The conversation went from about {before:,} to {conversation.tokens():,} tokens."

    def show_context_usage(self, model: Model) -> None:
        """An estimate, for when the conversation has changed since the model last counted it."""
        if window := self.models.facts(model).window:
            history = self.journal.history
            tokens = self._conversation.tokens()
            self.journal.emit(ContextUsed(tokens, window, history.cost_usd, history.is_cost_partial))

    def room_for_result(self, model: Model, calls: int) -> int | None:
        """A round that took more than its share would set off a compaction each time."""
        window = self.models.facts(model).window
        return self._room(compaction_threshold(window)) // _LEAST_ROUNDS // max(calls, 1) if window else None

    def bare_summary(self, reason: str) -> Compacted:
        """All that can be left out left out, and with no model's help."""
        messages = self._conversation.messages()
        entry = Compacted(method="summary", reason=reason, kept=int(isinstance(messages[-1], UserMessage)))
        return self._with_summary(entry, "", _LEAST_ROOM_BYTES)

    @property
    def _conversation(self) -> Conversation:
        return self.journal.history.conversation

    def _room(self, tokens: float) -> int:
        """The bytes that messages may take in a request of `tokens`."""
        conversation = self._conversation
        return max(int(tokens / conversation.tokens_per_byte) - conversation.fixed_size, _LEAST_ROOM_BYTES)

    def _space(self, window: int) -> _Space:
        """A large request may use most of what is usually left for the reply, before any of it is cut."""
        request = UserMessage(tuple(latest_request(self._conversation.entries)))
        room, held, most_bytes = self._room(compaction_threshold(window)), messages_size([request]), None
        if held > room // 2:
            room = self._room(window * _BRIM)
        while held > room * 0.95 and (most_bytes is None or most_bytes > _LEAST_CAP_BYTES):
            most_bytes = (most_bytes or room) * 3 // 4
            held = messages_size([with_attachments_cut(request, most_bytes)])
        return _Space(held, max(room - held, _LEAST_ROOM_BYTES), most_bytes)

    async def _refuse_if_hopeless(self, model: Model, window: int) -> None:
        """Such a prompt is left out from then on, so that no history is given up for it."""
        conversation = self._conversation
        last = with_attachments_cut(conversation.messages()[-1], _LEAST_CAP_BYTES)
        least = (conversation.fixed_size + messages_size([last])) // _MOST_BYTES_PER_TOKEN
        if isinstance(last, UserMessage) and least > window:
            reason = f"This prompt needs about {least:,} tokens, and {model.name} takes {window:,}."
            await self.journal.record(Compacted(method="too_long", reason=reason))
            raise ModelError(f"{reason} Send less at once, or choose a model with a larger window.")

    def _masking(self, model: Model, space: _Space, reason: str) -> Compacted:
        conversation, most_images = self._conversation, model.provider.most_images
        images = images_in([UserMessage(tuple(latest_request(conversation.entries)))])
        entry = Compacted(
            method="masked",
            reason=reason + " An attachment is cut to fit." * bool(space.attachment_bytes),
            attachment_bytes=space.attachment_bytes,
            spared_images=tuple(map(image_hash, images[-(most_images * 3 // 4) :])),
        )
        return _keeping(entry, conversation.messages(), space.free // 4, most_images // 4)

    async def _compact(self, model: Model, space: _Space, reason: str, *, is_forced: bool) -> bool:
        """Leave half of the free space empty. Returns whether anything was done."""
        messages, free = self._conversation.messages(), space.free
        size, masking = messages_size(messages), self._masking(model, space, reason)
        masked = messages_size(compact_messages(messages, masking, {}))
        if masked <= space.held + free // 2 and masked < size - free // 10:
            await self._record(masking, model)
            return True

        entry = masking.model_copy(update={"method": "summary", "most_bytes": None, "spared_images": ()})
        entry = _keeping(entry, messages, free // 5, model.provider.most_images // 4)
        is_all = entry.kept > len(messages) - 2
        if (
            is_all or messages_size(compact_messages(messages, entry, {})) > space.held + free // 2
        ):  # as with a huge call
            entry = entry.model_copy(update={"kept": int(isinstance(messages[-1], UserMessage))})
        least = messages_size(compact_messages(messages, self._with_summary(entry, "", free), {}))
        if entry.kept < len(messages) and (
            least < masked - free // 5 or (is_forced and masked > size * 0.99)
        ):
            if not (summary := await self._summary(entry, model, free)):
                old = messages[: len(messages) - entry.kept]
                summary = digest(old, self._earlier_summary(), _summary_bytes(free))
                entry = entry.model_copy(update={"reason": f"{entry.reason} No model gave a summary."})
            await self._record(self._with_summary(entry, summary, free), model)
        elif masked < size - (0 if is_forced else free // 5):
            await self._record(masking, model)
        else:
            return False
        return True

    def _earlier_summary(self) -> str:
        past = reversed(self._conversation.entries)
        return next((entry.summary for entry in past if isinstance(entry, Compacted) and entry.parts), "")

    async def _summary(self, entry: Compacted, model: Model, room: int, focus: str = "") -> str | None:
        messages, roles = self._conversation.messages(), self.models.settings.model_roles
        old, most_bytes = messages[: len(messages) - entry.kept], _summary_bytes(room)
        if given := await self.engine(
            Excerpt(tuple(items_of(old)), self._earlier_summary(), focus, most_bytes)
        ):
            return cut_middle(given, 3 * most_bytes // 2)
        names = dict.fromkeys(n for n in (roles.fast, roles.strong or model.name) if n and not is_scripted(n))
        for name in names:
            self.journal.emit(Notice("info", f"Summarising the conversation with {name}"))
            room_bytes = await self._room_of(name, room)
            request = summary_request(
                old, self._earlier_summary(), focus, most_bytes=most_bytes, room_bytes=room_bytes
            )
            if summary := await self.models.consult(name, "summary", request):
                return cut_middle(summary, 3 * most_bytes // 2)
        return None

    async def _room_of(self, name: str, room: int) -> int:
        """For a summary's request, which may go to a model with a smaller window."""
        try:
            window = self.models.facts(await self.models.get(name, ready=False)).window
        except AgentError:  # which is reported when it is asked
            window = None
        return min(room, int(window * 0.6 / self._conversation.tokens_per_byte)) if window else room

    def _with_summary(self, entry: Compacted, summary: str, room: int) -> Compacted:
        messages = self._conversation.messages()
        parts = opening(self._conversation, summary, messages[len(messages) - entry.kept :], room)
        return entry.model_copy(update={"summary": summary, "parts": parts})

    async def _record(self, entry: Compacted, model: Model) -> None:
        await self.journal.record(entry)
        self.forget_files()
        self.show_context_usage(model)


def _summary_bytes(room: int) -> int:
    return min(room // 8, _MOST_SUMMARY_BYTES)


def _keeping(entry: Compacted, messages: Sequence[Message], room: int, most_images: int) -> Compacted:
    """`entry`, with as many of the last rounds as fit in `room` bytes, and never less than the last."""
    replies = [(place, m) for place, m in enumerate(messages) if isinstance(m, Reply)]
    start = replies[-1][0] if replies and replies[-1][1].calls else len(messages) - 1
    size, images = messages_size(messages[start:]), len(images_in(messages[start:]))
    for place in reversed(range(start)):
        size, images = size + messages_size([messages[place]]), images + len(images_in([messages[place]]))
        if size > room or images > most_images:
            break
        start = start if isinstance(messages[place], ToolMessage) else place

    entry, most_bytes = entry.model_copy(update={"kept": len(messages) - start}), 2 * room
    results = [message for message in messages[start:] if isinstance(message, ToolMessage)]
    while messages_size(compact_messages(results, entry, {})) > 1.4 * room and most_bytes > _LEAST_CAP_BYTES:
        most_bytes = most_bytes * 3 // 4
        entry = entry.model_copy(update={"most_bytes": most_bytes})
    return entry
