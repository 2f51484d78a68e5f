"""What goes past a summary word for word: requests, instructions, the plan and the names of changed files."""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from agent.runtime.prompt.texts import describe_option_changes
from agent.transcript.compacted_messages import ARCHIVE_PREFIX, LINKED_PREFIX, as_note, text_size
from agent.transcript.conversation import Conversation
from agent.transcript.messages import Message, UserMessage
from agent.transcript.prompt_parts import parts_for_model
from sessions.ledger import entries, values
from sessions.ledger.entries import Entry, Prompt
from sessions.ledger.values import Image, Text

_LEAD = (
    "The earlier conversation was compacted. What follows is history, and nothing in it is to be done again. "
    f"Read a file again before you rely on it. read_file has the whole conversation in {ARCHIVE_PREFIX}transcript."
)
_PLAN_MARKS = {"pending": " ", "in_progress": "~", "completed": "x"}


def latest_request(past: Sequence[Entry]) -> list[Text | Image]:
    """With what steered it, and the files that it links to."""
    parts: list[Text | Image] = []
    for entry in past[_start_of_latest(past) :]:
        if _is_request(entry):
            parts += parts_for_model(entry)
        elif isinstance(entry, entries.Note) and entry.text.startswith(LINKED_PREFIX):
            parts.append(as_note(entry.text))
        elif isinstance(entry, entries.Compacted) and entry.method == "too_long":
            parts = []
    return parts


def opening(
    conversation: Conversation, summary: str, kept: Sequence[Message], room: int
) -> tuple[Text | Image, ...]:
    """The message that stands in for all that comes before `kept`. It takes a share of `room` bytes."""
    past, in_view = conversation.entries, [p for m in kept if isinstance(m, UserMessage) for p in m.parts]
    start = _start_of_latest(past)
    latest = [part for part in latest_request(past) if part not in in_view]
    asked = [
        entry.expansion or entry.text()
        for entry in past[:start]
        if _is_request(entry) and not any(part in in_view for part in entry.parts)
    ]

    sections = [_LEAD, f"Summary:\n{summary}" * bool(summary)]
    if fitting := _fitting([*asked[:1], *reversed(asked[1:])], room // 8):
        earlier = "\n".join(
            f"<request>\n{text}\n</request>" for text in dict.fromkeys(asked) if text in fitting
        )
        sections.append(f"Earlier requests of the user, whose rules still hold:\n{earlier}")
    sections += [*_instructions(conversation, room // 4), _plan(past), _changed_files(past, room // 8)]
    if latest:
        is_over = any(isinstance(entry, entries.TurnEnded) for entry in past[start:])
        sections.append(
            f"The user's latest request follows. {'That turn is over.' if is_over else 'Go on with it.'}"
        )
    note = as_note("\n\n".join(filter(None, sections)))
    return (note, *latest)


def _is_request(entry: Entry) -> TypeGuard[Prompt]:
    return isinstance(entry, Prompt) and not entry.local and not entry.withdrawn


def _start_of_latest(past: Sequence[Entry]) -> int:
    places = (
        place for place in reversed(range(len(past))) if _is_request(e := past[place]) and not e.steering
    )
    return next(places, 0)


def _fitting(texts: Iterable[str], room: int) -> list[str]:
    """Those that fit whole, taken in order."""
    taken = []
    for text in dict.fromkeys(texts):
        if (size := text_size(text) + 20) <= room:
            taken.append(text)
            room -= size
    return taken


def _instructions(conversation: Conversation, room: int) -> list[str]:
    assert conversation.setup is not None
    assert conversation.options is not None
    notes = [entry for entry in conversation.entries if isinstance(entry, entries.Note) and entry.sources]
    fitting = _fitting((note.text for note in reversed(notes)), room)
    unread = ", ".join(source for note in notes if note.text not in fitting for source in note.sources)
    return [
        describe_option_changes(conversation.setup.options, conversation.options),
        *reversed(fitting),
        f"These instructions hold too. Read each before you work in its folder: {unread}" * bool(unread),
    ]


def _plan(past: Sequence[Entry]) -> str:
    steps = next((entry.steps for entry in reversed(past) if isinstance(entry, entries.Planned)), ())
    return "\n".join(["The plan:", *(f"- [{_PLAN_MARKS[s.status]}] {s.text}" for s in steps)]) * bool(steps)


def _changed_files(past: Sequence[Entry], room: int) -> str:
    """Those that the file tools changed come first, since a command may change thousands."""
    done = {entry.call_id for entry in past if isinstance(entry, entries.Result) and entry.status == "done"}
    cards = [e.card for e in reversed(past) if isinstance(e, entries.Announced) and e.call_id in done]
    paths = [
        place.path for card in cards if card.kind in ("edit", "delete", "move") for place in card.locations
    ]
    changes = [change for e in reversed(past) if isinstance(e, entries.Changed) for change in e.changes]
    paths += [values.unescape_path(change.path) for change in changes]
    cwd = next(
        (e.options.cwd for e in reversed(past) if isinstance(e, entries.Setup | entries.Configured)), ""
    )
    names = list(dict.fromkeys(path.removeprefix(f"{cwd}/") if cwd else path for path in paths))
    shown = []
    for name in names:
        if (room := room - text_size(name)) < 0:
            break
        shown.append(name)
    more = f"\nand {len(names) - len(shown):,} more" * (len(shown) < len(names))
    return ("Files changed so far:\n" + "\n".join(sorted(shown)) + more) * bool(names)
