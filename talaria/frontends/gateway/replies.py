"""What a conversation is told of its session's entries.

Replies are read from the ledger and not from the live updates, so one that was finished while the gateway was
down, or by a process that it has no link to, comes the same way as any other.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from agent.runtime.plugin_interfaces.chat_adapter import Span
from agent.services.chats.markup import message_from_spans, reply_message
from agent.transcript.narrator import describe_ending, describe_fallback
from sessions.ledger.entries import Entry, Prompt, Reply, Rerouted, Said, TurnEnded
from sessions.stores.chats import OutgoingMessage
from talaria.frontends.gateway.approvals import Json

_MOST_ECHOED_CHARS = 1_000
_MOST_DETAIL_CHARS = 2_000
_MOST_WARNINGS = 8


class Warnings:
    """Those that no entry holds, kept for the turn's end so that eight retries are not eight mails."""

    def __init__(self) -> None:
        self._kept: dict[str, dict[str, tuple[str, str]]] = {}  # by session, and by title less its numbers

    def note(self, session: str, update: Json) -> None:
        if update["sessionUpdate"] == "notice" and update["severity"] == "warning":
            kept = self._kept.setdefault(session, {})
            kept[re.sub(r"[\d.]", "", update["title"])] = update["title"], update.get("description") or ""
            if len(kept) > _MOST_WARNINGS:
                del kept[next(iter(kept))]

    def forget(self, session: str) -> None:
        self._kept.pop(session, None)

    def take(self, session: str, hide: Callable[[str], str]) -> list[Span]:
        kept = self._kept.pop(session, {}).values()
        return [span for title, detail in kept for span in (Span("\n\n"), *_headed(title, detail, hide))][1:]


def letters_of(
    entries: Sequence[Entry], session: str, *, own_keys: str, speaks: bool, hide: Callable[[str], str]
) -> Iterator[OutgoingMessage]:
    """`own_keys` begins the key of every prompt that the conversation sent."""
    said, goes_on, is_models = "", False, False
    for before, entry in zip((None, *entries), (*entries, None), strict=True):
        if isinstance(before, Prompt) and before.withdrawn:  # this ends a turn that never was
            continue
        if isinstance(entry, Rerouted) and entry.model:
            yield message_from_spans(_headed(describe_fallback(entry), entry.reason, hide))
        elif isinstance(entry, Reply):
            said += "\n\n" * (not goes_on) + entry.text[entry.repeated_text :]
            goes_on, is_models = entry.is_cut, True
        elif isinstance(entry, Said):
            said += f"\n\n{entry.text}"
        elif entry is None or isinstance(entry, Prompt | TurnEnded):
            if text := hide(said).strip("\n"):
                yield reply_message(text, session, hide)
                if speaks and is_models and isinstance(entry, TurnEnded):
                    yield OutgoingMessage(speech=text)
            if entry and (spans := _remark(entry, own_keys, hide, has_spoken=bool(text))):
                yield message_from_spans(spans)
            said, goes_on, is_models = "", False, False


def _remark(
    entry: Prompt | TurnEnded, own_keys: str, hide: Callable[[str], str], *, has_spoken: bool
) -> list[Span]:
    if isinstance(entry, Prompt):
        return _echo(entry, hide, is_own=entry.key.startswith(own_keys))
    if entry.reason == "end_turn":
        return [] if has_spoken else [Span("The turn has ended.")]
    # The conversation may take up the model's turn itself. A slash command's ending has no note.
    detail = "Talaria stopped." if entry.reason == "interrupted" and entry.note else entry.detail
    return _headed(describe_ending(entry.reason), detail, hide)


def _echo(prompt: Prompt, hide: Callable[[str], str], *, is_own: bool) -> list[Span]:
    if is_own and prompt.withdrawn and not prompt.by_shutdown:  # which is sent again
        lead = "Cancelled while it waited, and not run:"
    elif not is_own and not prompt.withdrawn:
        lead = "Asked elsewhere:"
    else:
        return []
    return [Span(lead, "bold"), Span(f" {_short(hide(prompt.text()), _MOST_ECHOED_CHARS)}")]


def _headed(title: str, detail: str, hide: Callable[[str], str]) -> list[Span]:
    return [Span(f"{hide(title)}.", "bold"), Span(f" {_short(hide(detail), _MOST_DETAIL_CHARS)}".rstrip())]


def _short(text: str, most_chars: int) -> str:
    return text[:most_chars] + "…" * (len(text) > most_chars)
