"""Decides when a conversation is compacted and how far: rarely, and each time by a large step.

There are two methods. Masking replaces old tool output and images with pointers into the ledger. A summary
replaces all the old messages, and is used when masking would not free enough. Either is recorded as a
`Compacted` entry, and agent/transcript/compacted_messages.py applies it to the messages.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agent.base.errors import ModelError
from agent.config.model_facts import room_for_reply
from agent.models.interface import Model
from agent.models.session_models import SessionModels
from agent.runtime.context.kept_verbatim import latest_request_parts, summary_message_parts
from agent.runtime.context.summary import MAX_SUMMARY_BYTES, ContextEngine, Summariser
from agent.transcript.compacted_messages import (
    compact_messages,
    image_hash,
    images_in,
    messages_size,
    with_attachments_cut,
)
from agent.transcript.conversation import Conversation
from agent.transcript.events import ContextUsed
from agent.transcript.journal import Journal
from agent.transcript.messages import Message, ToolMessage, UserMessage
from sessions.ledger.entries import Compacted, Reply

_SMALLEST_WINDOW_TOKENS = 3_000  # A smaller request fits anywhere, so no server is asked for its window.
_MIN_ROOM_BYTES = 3_000
_MIN_CUT_BYTES = 400  # A result or an attachment is not cut much shorter than this.
_MAX_BYTES_PER_TOKEN = 4
_MIN_ROUNDS_IN_ROOM = 4  # A round is one reply with the results of its calls.
_NEARLY_ALL = 0.95
_MAX_RESULTS_OVERSHOOT = 1.4  # The kept results may take this many times their share before they are cut.


def compaction_threshold(window: int) -> int:
    """The tokens at which a conversation is compacted. The rest of the window is left for the reply."""
    return window - room_for_reply(window)


@dataclass(frozen=True)
class _Space:
    """How the room for messages in a request is divided."""

    request_bytes: int  # The user's latest request takes this much, and is always kept.
    history_bytes: int  # This much is left for all other messages.
    max_attachment_bytes: int | None = None  # It is set if the request fits only with its attachments cut.

    @property
    def target_bytes(self) -> int:
        """The size that a compaction aims for. It leaves half of the room for history empty."""
        return self.request_bytes + self.history_bytes // 2


class Compactor:
    def __init__(
        self,
        journal: Journal,
        models: SessionModels,
        forget_files: Callable[[], None],
        context_engine: ContextEngine,
    ) -> None:
        """`forget_files` is called after a compaction, since the model may no longer see files it read."""
        self.journal = journal
        self.models = models
        self.forget_files = forget_files
        self._summariser = Summariser(journal, models, context_engine)

    async def make_room(self, model: Model) -> None:
        """Compact if the next request has too many tokens or images. Raises ModelError if it cannot fit."""
        tokens = self._conversation.tokens()
        if tokens > _SMALLEST_WINDOW_TOKENS:
            window = (await self.models.fetch_facts(model)).window
        else:
            window = self.models.facts(model).window

        fixed_tokens = self._conversation.fixed_size // _MAX_BYTES_PER_TOKEN  # The system prompt and tools.
        if window and fixed_tokens > window // 2:
            detail = "Shorten AGENTS.md and its like, or choose a model with a larger window."
            self.models.warn_once(f"The system prompt takes most of the window of {model.name}", detail)
        if window and fixed_tokens >= window:  # No request could fit, so that cannot be the real window.
            return

        if window and tokens > compaction_threshold(window):
            await self._compact_to_fit(model, tokens, window)
        elif len(images_in(self._conversation.messages())) > model.provider.max_images:
            await self._mask_old_images(model)

    async def compact_after_overflow(self, model: Model, error: ModelError) -> bool:
        """Compact after the server said that a request was too long. Returns whether it is now smaller."""
        from agent.models.http.error_classification import window_named_in  # Start-up does not need it.

        if stated_window := window_named_in(error.detail):
            self.models.learn_window(model, stated_window)
        window = self.models.facts(model).window
        if window:
            await self._refuse_oversized_prompt(model, window)

        # The estimate was wrong, so the room for history is at most what the history takes now.
        space = self._divide_space(window or self._conversation.tokens())
        used_by_history = self._messages_bytes() - space.request_bytes
        history_bytes = max(min(used_by_history, space.history_bytes), _MIN_ROOM_BYTES)
        space = replace(space, history_bytes=history_bytes)
        return await self._compact(model, space, f"{model.name} said that it was too long.", is_forced=True)

    async def compact_on_request(self, model: Model, focus: str) -> str:
        """Summarise the whole conversation, for /compact. Returns a report for the user."""
        conversation = self._conversation
        tokens_before = conversation.tokens()
        if not any(isinstance(message, Reply) for message in conversation.messages()):
            return "There is nothing to compact."

        window = (await self.models.fetch_facts(model)).window
        room_bytes = (
            self._room_for_messages(compaction_threshold(window)) if window else 8 * MAX_SUMMARY_BYTES
        )
        entry = Compacted(method="summary", reason="You asked for it.", attachment_bytes=room_bytes // 8)
        summary = await self._summariser.summarise(conversation.messages(), model, room_bytes, focus)
        if summary:
            await self._record(self._with_summary(entry, summary, room_bytes), model)
        else:
            await self._record(entry.model_copy(update={"method": "masked"}), model)

        report = f"The conversation went from about {tokens_before:,} to {conversation.tokens():,} tokens."
        return report if summary else f"No summary was to be had, so only tool output is left out. {report}"

    def show_context_usage(self, model: Model) -> None:
        """Show an estimate of how full the window is, after a change that the model has not counted yet."""
        if window := self.models.facts(model).window:
            history = self.journal.history
            tokens = self._conversation.tokens()
            self.journal.emit(ContextUsed(tokens, window, history.cost_usd, history.is_cost_partial))

    def room_for_result(self, model: Model, call_count: int) -> int | None:
        """The bytes that the result of each of a reply's calls may take, or None if the window is unknown.

        Without this limit, every round of large results would set off a compaction.
        """
        window = self.models.facts(model).window
        if not window:
            return None
        bytes_per_round = self._room_for_messages(compaction_threshold(window)) // _MIN_ROUNDS_IN_ROOM
        return bytes_per_round // max(call_count, 1)

    def smallest_summary(self, reason: str) -> Compacted:
        """An entry that leaves out all that can be left out. It asks no model, and is not recorded."""
        entry = _keep_only_new_user_message(
            Compacted(method="summary", reason=reason), self._conversation.messages()
        )
        return self._with_summary(entry, "", _MIN_ROOM_BYTES)

    @property
    def _conversation(self) -> Conversation:
        return self.journal.history.conversation

    def _messages_bytes(self) -> int:
        """The size of the next request, without its system prompt and tools."""
        return self._conversation.size() - self._conversation.fixed_size

    def _room_for_messages(self, request_tokens: float) -> int:
        """The bytes that messages may take in a request of `request_tokens`."""
        request_bytes = int(request_tokens / self._conversation.tokens_per_byte)
        return max(request_bytes - self._conversation.fixed_size, _MIN_ROOM_BYTES)

    def _latest_request(self) -> UserMessage:
        return UserMessage(tuple(latest_request_parts(self._conversation.entries)))

    def _divide_space(self, window: int) -> _Space:
        """Divide the room in `window` between the user's latest request and the other messages."""
        request = self._latest_request()
        request_bytes = messages_size([request])
        room_bytes = self._room_for_messages(compaction_threshold(window))
        if request_bytes > room_bytes // 2:
            # A large request may use most of what is usually left for the reply, before any of it is cut.
            room_bytes = self._room_for_messages(window * _NEARLY_ALL)

        max_attachment_bytes = None
        while request_bytes > room_bytes * _NEARLY_ALL:
            previous_limit = max_attachment_bytes or room_bytes
            max_attachment_bytes = previous_limit * 3 // 4
            request_bytes = messages_size([with_attachments_cut(request, max_attachment_bytes)])
            if max_attachment_bytes <= _MIN_CUT_BYTES:
                break

        history_bytes = max(room_bytes - request_bytes, _MIN_ROOM_BYTES)
        return _Space(request_bytes, history_bytes, max_attachment_bytes)

    async def _refuse_oversized_prompt(self, model: Model, window: int) -> None:
        """Raise ModelError if the user's new message could not fit in `window` even alone.

        Such a message is left out from then on, so that no history is given up for it.
        """
        last_message = with_attachments_cut(self._conversation.messages()[-1], _MIN_CUT_BYTES)
        min_tokens = (self._conversation.fixed_size + messages_size([last_message])) // _MAX_BYTES_PER_TOKEN
        if isinstance(last_message, UserMessage) and min_tokens > window:
            reason = f"This prompt needs about {min_tokens:,} tokens, and {model.name} takes {window:,}."
            await self.journal.record(Compacted(method="too_long", reason=reason))
            raise ModelError(f"{reason} Send less at once, or choose a model with a larger window.")

    async def _compact_to_fit(self, model: Model, tokens: int, window: int) -> None:
        """Compact a conversation that is over the threshold, unless a large request explains its size."""
        await self._refuse_oversized_prompt(model, window)
        space = self._divide_space(window)
        if self._messages_bytes() > space.request_bytes + space.history_bytes:
            reason = f"It held about {tokens:,} of {window:,} tokens."
            await self._compact(model, space, reason, is_forced=tokens > window * _NEARLY_ALL)

    async def _mask_old_images(self, model: Model) -> None:
        """Compact by masking because there are too many images, if that removes any."""
        reason = f"It held more images than the {model.provider.max_images} that a request may."
        ample_space = _Space(request_bytes=0, history_bytes=8 * self._conversation.size())
        masking = self._plan_masking(model, ample_space, reason)

        messages = self._conversation.messages()
        if images_in(compact_messages(messages, masking, {})) != images_in(messages):
            await self._record(masking, model)

    async def _compact(self, model: Model, space: _Space, reason: str, *, is_forced: bool) -> bool:
        """Mask if that is enough, and otherwise summarise. Returns whether anything was done.

        A compaction that gains little is skipped, unless `is_forced` says that the request cannot be sent.
        """
        messages = self._conversation.messages()
        size_now = messages_size(messages)
        small_gain = space.history_bytes // 10
        large_gain = space.history_bytes // 5

        masking = self._plan_masking(model, space, reason)
        size_if_masked = _size_after(masking, messages)
        masking_gain = size_now - size_if_masked
        if size_if_masked <= space.target_bytes and masking_gain > small_gain:
            await self._record(masking, model)
            return True

        summary_plan = self._plan_summary(model, space, masking)
        size_if_summarised = _size_after(self._with_summary(summary_plan, "", space.history_bytes), messages)
        summary_is_much_smaller = size_if_masked - size_if_summarised > large_gain
        summary_is_last_resort = is_forced and size_if_masked > size_now * 0.99
        has_old_messages = summary_plan.kept < len(messages)
        if has_old_messages and (summary_is_much_smaller or summary_is_last_resort):
            await self._summarise_and_record(summary_plan, model, space.history_bytes)
            return True

        if masking_gain > (0 if is_forced else large_gain):
            await self._record(masking, model)
            return True
        return False

    def _plan_masking(self, model: Model, space: _Space, reason: str) -> Compacted:
        """An entry that masks old tool output and images, and keeps the latest rounds whole."""
        if space.max_attachment_bytes:
            reason += " An attachment is cut to fit."

        # The latest request gets three quarters of the images allowed, and the latest rounds get the rest.
        max_images = model.provider.max_images
        spared_images = images_in([self._latest_request()])[-(max_images * 3 // 4) :]
        entry = Compacted(
            method="masked",
            reason=reason,
            attachment_bytes=space.max_attachment_bytes,
            spared_images=tuple(map(image_hash, spared_images)),
        )
        messages = self._conversation.messages()
        return _keep_latest_rounds(entry, messages, space.history_bytes // 4, max_images // 4)

    def _plan_summary(self, model: Model, space: _Space, masking: Compacted) -> Compacted:
        """An entry that says which messages a summary would leave whole. It has no summary in it yet."""
        messages = self._conversation.messages()
        entry = masking.model_copy(update={"method": "summary", "most_bytes": None, "spared_images": ()})
        entry = _keep_latest_rounds(entry, messages, space.history_bytes // 5, model.provider.max_images // 4)

        # Even the last round can be too large to keep, as when it has a huge call.
        keeps_nearly_all = entry.kept >= len(messages) - 1
        if keeps_nearly_all or _size_after(entry, messages) > space.target_bytes:
            return _keep_only_new_user_message(entry, messages)
        return entry

    async def _summarise_and_record(self, plan: Compacted, model: Model, room_bytes: int) -> None:
        messages = self._conversation.messages()
        old_messages = messages[: len(messages) - plan.kept]

        summary = await self._summariser.summarise(old_messages, model, room_bytes)
        if not summary:
            summary = self._summariser.summarise_without_model(old_messages, room_bytes)
            plan = plan.model_copy(update={"reason": f"{plan.reason} No model gave a summary."})
        await self._record(self._with_summary(plan, summary, room_bytes), model)

    def _with_summary(self, entry: Compacted, summary: str, room_bytes: int) -> Compacted:
        """Complete `entry` with `summary`, and with the message that will replace the old ones."""
        messages = self._conversation.messages()
        kept_messages = messages[len(messages) - entry.kept :]
        parts = summary_message_parts(self._conversation, summary, kept_messages, room_bytes)
        return entry.model_copy(update={"summary": summary, "parts": parts})

    async def _record(self, entry: Compacted, model: Model) -> None:
        await self.journal.record(entry)
        self.forget_files()
        self.show_context_usage(model)


def _size_after(entry: Compacted, messages: Sequence[Message]) -> int:
    """The bytes that `messages` would take after the compaction `entry`."""
    return messages_size(compact_messages(messages, entry, {}))


def _keep_only_new_user_message(entry: Compacted, messages: Sequence[Message]) -> Compacted:
    """Set `entry` to keep the last message if it is the user's, and otherwise none."""
    kept = 1 if isinstance(messages[-1], UserMessage) else 0
    return entry.model_copy(update={"kept": kept})


def _keep_latest_rounds(
    entry: Compacted, messages: Sequence[Message], max_bytes: int, max_images: int
) -> Compacted:
    """Set `entry` to keep the latest rounds that fit, and to cut their results if those are too large."""
    start = _first_message_to_keep(messages, max_bytes, max_images)
    entry = entry.model_copy(update={"kept": len(messages) - start})

    results = [message for message in messages[start:] if isinstance(message, ToolMessage)]
    max_result_bytes = 2 * max_bytes
    while (
        _size_after(entry, results) > _MAX_RESULTS_OVERSHOOT * max_bytes and max_result_bytes > _MIN_CUT_BYTES
    ):
        max_result_bytes = max_result_bytes * 3 // 4
        entry = entry.model_copy(update={"most_bytes": max_result_bytes})
    return entry


def _first_message_to_keep(messages: Sequence[Message], max_bytes: int, max_images: int) -> int:
    """The index from which the messages fit in both limits. The last round is kept even if it does not."""
    start = len(messages) - 1
    replies = [(index, message) for index, message in enumerate(messages) if isinstance(message, Reply)]
    if replies:
        last_reply_index, last_reply = replies[-1]
        if last_reply.calls:
            start = last_reply_index

    size = messages_size(messages[start:])
    image_count = len(images_in(messages[start:]))
    for index in reversed(range(start)):
        message = messages[index]
        size += messages_size([message])
        image_count += len(images_in([message]))
        if size > max_bytes or image_count > max_images:
            break
        if not isinstance(message, ToolMessage):  # A result cannot be kept without its call.
            start = index
    return start
