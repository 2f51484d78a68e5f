"""A session's one door, behind which any number of watchers come and go."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from agent.services.sharing.approvals import Asking
from agent.services.sharing.watchers import TurnNews, Watcher, Watchers
from agent.session.session import Session
from agent.subagents.display import replay_events
from agent.transcript import events
from agent.transcript.changes.turn_summary import TurnSummary, summarize_turn
from agent.transcript.events import Event
from agent.transcript.frontend import Frontend
from agent.transcript.narrator import NON_ACP_STOP_REASONS, ending_notice
from agent.transcript.submission import Submission
from sessions.ledger.entries import Consulted, Prompt, Reply, Reported, TurnEnded
from sessions.ledger.hash_chain import StoredEntry
from sessions.ledger.values import Part

_TAIL_CHARS = 8_000


@dataclass
class _OpenTurn:
    """What a latecomer needs, since the ledger lags behind the stream and holds no running output."""

    prompt: int  # the place of its entry
    key: str
    has_rewound: bool = False
    _events: list[Event] = field(default_factory=list)
    _outputs: dict[tuple[events.Subagent | None, str], int] = field(default_factory=dict)  # places in those
    _children: set[events.Subagent] = field(default_factory=set)  # earlier ones are told from the ledger

    def keep(self, event: Event) -> None:
        child, inner = (event.child, event.event) if isinstance(event, events.FromSubagent) else (None, event)
        if isinstance(event, events.SubagentStarted) and self._is_own(event.child):
            self._children.add(event.child)
        if isinstance(event, events.SubagentEvent) and event.child not in self._children:
            return
        if isinstance(inner, events.Notice) and not inner.lasting:
            return
        if not isinstance(inner, events.CallOutput):
            self._events.append(event)
            return
        place = self._outputs.setdefault((child, inner.call_id), len(self._events))
        earlier = self._events[place : place + 1]
        tail = replace(inner, text=("".join(map(_output_in, earlier)) + inner.text)[-_TAIL_CHARS:])
        self._events[place : place + 1] = [events.FromSubagent(child, tail) if child else tail]

    def __iter__(self) -> Iterator[Event]:
        return iter(self._events)

    def _is_own(self, child: events.Subagent) -> bool:
        """As against one that a child of an earlier turn has started meanwhile."""
        return "/" not in child.name or any(each.id == child.parent for each in self._children)


class Audience:
    session: Session  # set by `seat`

    def __init__(self, session_id: str) -> None:
        self.watchers = Watchers()
        self.asking = Asking(self.watchers, session_id)
        self.door = Frontend(self, self.asking, self.watchers, shows_children=True)
        self.was_prompted = False
        self._turn: _OpenTurn | None = None
        self._sent: dict[str, tuple[Submission, Watcher]] = {}  # by key, until the turn is over

    def seat(self, session: Session) -> None:
        self.session = session
        session.journal.on_shown = self._look_on

    async def join(self, watcher: Watcher, *, replays: bool) -> None:
        """It misses nothing and sees nothing twice, though a turn may go on all the while."""
        session, turn = self.session, self._turn
        history = session.journal.history
        past = history.branch_to(turn.prompt) if turn else list(history.branch)
        running = dict(session.subagents.tree.heads)  # what they do from now on waits for the watcher
        watcher.waiting = [*(turn or ())] * replays
        if turn:
            watcher.waiting.insert(0, TurnNews(turn.key, is_own=False))
        self.watchers.present.append(watcher)
        try:
            async for event in replay_events(session.ledger, past * replays, session.id, running):
                watcher.door.listener.show(event)
                await watcher.door.listener.caught_up()
        except BaseException:
            self.leave(watcher)
            raise
        missed, watcher.waiting = watcher.waiting, None
        for news in (*missed, *([events.TitleChanged(session.title)] if session.title and replays else ())):
            watcher.tell(news)

    def welcome(self, watcher: Watcher) -> None:
        watcher.is_welcome = True
        watcher.count_cost()
        self.asking.review()

    @property
    def is_turn_elsewhere(self) -> bool:
        """In another process, so that only the ledger tells how it goes on."""
        return self._turn is not None and not self.session.is_busy

    def leave(self, watcher: Watcher) -> None:
        if watcher in self.watchers.present:
            self.watchers.present.remove(watcher)
            self.asking.review()

    def has_run(self, key: str) -> bool:
        """Whether a prompt with this key has had its turn."""
        stored = self.session.journal.history.stored if key and key not in self._sent else ()
        prompts = (each.entry for each in stored if isinstance(each.entry, Prompt))
        return any(prompt.key == key and not prompt.by_shutdown for prompt in prompts)

    def submit(self, watcher: Watcher, parts: Sequence[Part], key: str = "") -> Submission:
        """A prompt whose `key` is on its way already gives that one's turn."""
        key = key or uuid.uuid4().hex
        if key not in self._sent:
            turn = self.session.submit(parts, key)
            turn.task.add_done_callback(lambda _: self._forget(key))
            self._sent[key] = turn, watcher
            self.was_prompted = True
            self.asking.ask_again(watcher)
        return self._sent[key][0]

    def show(self, event: Event, *, but: Watcher | None = None) -> None:
        if self._turn:
            self._turn.keep(event)
        for watcher in self.watchers.present:
            if watcher is not but:
                watcher.tell(event)

    async def caught_up(self) -> None:
        """At once: a phone on a bad line must not hold up the turn."""

    def _look_on(self, stored: StoredEntry, is_live: bool) -> None:
        """Tells the others what a prompter knows without being told."""
        entry = stored.entry
        if isinstance(entry, Reply | Consulted | Reported | TurnEnded):
            for watcher in self.watchers.present:
                watcher.count_cost()
        if self._turn and stored.parent != stored.seq - 1:
            self._turn.has_rewound = True
        if isinstance(entry, Prompt) and not (is_live and entry.withdrawn):  # which never had a turn
            sender = self._sent[entry.key][1] if entry.key in self._sent else None
            if self._turn is None:
                self.watchers.prompter = sender
                self._announce(TurnNews(entry.key, is_own=False))
            if is_live:
                self.show(events.UserText(entry.parts), but=sender)
            self._turn = self._turn or _OpenTurn(stored.seq, entry.key)
        elif isinstance(entry, TurnEnded) and (self._turn or not is_live):
            if is_live and entry.reason not in ("end_turn", *NON_ACP_STOP_REASONS):
                self.show(ending_notice(entry), but=self.watchers.prompter)
            self._end(entry, self._summarize(entry, stored.seq))

    def _summarize(self, ending: TurnEnded, ending_seq: int) -> TurnSummary | None:
        if self._turn is None:
            return None
        between = self.session.journal.history.stored[self._turn.prompt : ending_seq - 1]
        return summarize_turn([*(each.entry for each in between), ending], self.session.options.cwd)

    def _forget(self, key: str) -> None:
        ending = self._sent.pop(key)[0].task.result()
        if self._turn and self._turn.key == key:  # its end could not be stored
            self._end(TurnEnded(reason=ending.reason, detail=str(ending.error or "")))

    def _end(self, ending: TurnEnded, summary: TurnSummary | None = None) -> None:
        turn, self._turn = self._turn or _OpenTurn(0, ""), None
        self._announce(TurnNews(turn.key, False, ending, turn.has_rewound, summary))
        self.watchers.prompter = None

    def _announce(self, news: TurnNews) -> None:
        for watcher in self.watchers.present:
            watcher.tell(replace(news, is_own=watcher is self.watchers.prompter))


def _output_in(event: Event) -> str:
    inner = event.event if isinstance(event, events.FromSubagent) else event
    return inner.text if isinstance(inner, events.CallOutput) else ""
