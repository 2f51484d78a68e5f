"""Records the events of the running turn, for a watcher that joins in the middle of it.

The ledger is not enough for that, because it lags behind the stream and holds no output of running commands.
"""

from dataclasses import replace

from agent.transcript.events import (
    CallOutput,
    Event,
    FromSubagent,
    Notice,
    Subagent,
    SubagentEvent,
    SubagentStarted,
)

_MAX_OUTPUT_CHARS = 8_000


class TurnRecording:
    def __init__(self, prompt_seq: int, key: str) -> None:
        self.prompt_seq = prompt_seq  # It is the sequence number of the prompt's entry in the ledger.
        self.key = key
        self.has_rewound = False
        self.events: list[Event] = []
        # For each call, by its subagent and its id, the index in `events` of the event with its output.
        self._output_indexes: dict[tuple[Subagent | None, str], int] = {}
        # These were started in this turn. The subagents of earlier turns are replayed from the ledger.
        self._subagents: set[Subagent] = set()

    def add(self, event: Event) -> None:
        """Record an event, unless it is a passing notice or comes from a subagent of an earlier turn."""
        if isinstance(event, SubagentStarted) and self._belongs_to_this_turn(event.child):
            self._subagents.add(event.child)
        if isinstance(event, SubagentEvent) and event.child not in self._subagents:
            return

        inner = _unwrap(event)
        if isinstance(inner, Notice) and not inner.lasting:
            return
        if isinstance(inner, CallOutput):
            subagent = event.child if isinstance(event, FromSubagent) else None
            self._add_output(inner, subagent)
        else:
            self.events.append(event)

    def _add_output(self, output: CallOutput, subagent: Subagent | None) -> None:
        """Merge a call's output into a single event, which holds only the end of it."""
        index = self._output_indexes.setdefault((subagent, output.call_id), len(self.events))
        if index == len(self.events):
            self.events.append(replace(output, text=""))

        earlier = _unwrap(self.events[index])
        assert isinstance(earlier, CallOutput)
        merged = replace(output, text=(earlier.text + output.text)[-_MAX_OUTPUT_CHARS:])
        self.events[index] = FromSubagent(subagent, merged) if subagent else merged

    def _belongs_to_this_turn(self, subagent: Subagent) -> bool:
        """False for a subagent that was started meanwhile by a subagent of an earlier turn."""
        is_top_level = "/" not in subagent.name
        return is_top_level or any(known.id == subagent.parent for known in self._subagents)


def _unwrap(event: Event) -> Event:
    """The event itself, or the one inside it if it comes from a subagent."""
    return event.event if isinstance(event, FromSubagent) else event
