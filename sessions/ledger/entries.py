"""The stored shapes. A session is a tree of these entries, and everything else is read from them.

This is a file format: a field may be added with a default, but none may be renamed or removed.
"""

import re
from typing import Any, Literal, get_args

from sessions.ledger.values import (
    CallStatus,
    Card,
    ChildStatus,
    GitChange,
    Image,
    Options,
    Part,
    PathChange,
    PlanStep,
    Purpose,
    Resource,
    Speech,
    StopReason,
    StoredModel,
    Text,
    ToolCall,
    ToolSpec,
    Usage,
    is_priced,
)

_MENTION = re.compile(r'(?<!\S)@("[^"\n]+"|\S+)')


class Setup(StoredModel):
    """The start of every request, frozen before the first one."""

    kind: Literal["setup"] = "setup"
    system: str
    tools: tuple[ToolSpec, ...]
    options: Options
    sources: tuple[str, ...] = ()  # instruction files that `system` holds
    memories: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    topics: dict[str, str] = {}  # noqa: RUF012 (digests of the parts of `system` that a note may replace)


class Retooled(StoredModel):
    """From here on, requests list these tools."""

    kind: Literal["retooled"] = "retooled"
    tools: tuple[ToolSpec, ...]


class Configured(StoredModel):
    """The options changed; `note` tells the model how."""

    kind: Literal["configured"] = "configured"
    options: Options
    note: str = ""


class Prompt(StoredModel):
    """What the user sent."""

    kind: Literal["prompt"] = "prompt"
    parts: tuple[Part, ...]
    expansion: str | None = None  # what the model gets in place of a slash command
    local: bool = False  # a slash command that the model never sees
    steering: bool = False  # delivered into a running turn
    withdrawn: bool = False  # cancelled while it was queued
    by_shutdown: bool = False  # it was withdrawn because Talaria stopped, and not by the user
    report: str = ""  # in the queue only: it is news with this title, and not the user's
    child: str = ""  # the subagent that such news is of
    crew: str = ""  # what follows /crew
    skills: tuple[str, ...] = ()  # that `expansion` holds
    key: str = ""  # by which the resident host knows it if it is sent again
    disclosed: tuple[str, ...] = ()  # the masks' ids of the secrets that the user typed in it

    def text(self) -> str:
        """The words, with each attachment's name in its place."""
        return " ".join(map(_words_of, self.parts))

    def summary(self, most_chars: int = 70) -> str:
        """On one line. An attachment that the words mention as @name is not named again."""
        typed = " ".join(part.text for part in self.parts if isinstance(part, Text))[:5_000]
        mentions = "\n".join(_MENTION.findall(typed))
        parts = (part for part in self.parts if not (isinstance(part, Resource) and part.name in mentions))
        words = " ".join(" ".join(map(_words_of, parts))[:5_000].split())
        return words if len(words) <= most_chars else words[: most_chars - 1].rstrip() + "…"


def _words_of(part: Part) -> str:
    if isinstance(part, Speech):
        return part.words
    return part.text if isinstance(part, Text) else part.name if isinstance(part, Resource) else "[image]"


class Note(StoredModel):
    """Talaria's words to the model."""

    kind: Literal["note"] = "note"
    text: str
    title: str = ""  # shown to the user, if there is one
    sources: tuple[str, ...] = ()  # instruction files that `text` holds
    memories: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    topics: dict[str, str] = {}  # noqa: RUF012 (the parts of the system prompt that it replaces, as in Setup)


class Said(StoredModel):
    """An answer shown to the user and kept from the model, such as a slash command's."""

    kind: Literal["said"] = "said"
    text: str


class Streamed(StoredModel):
    """A piece of a reply that is still arriving."""

    kind: Literal["streamed"] = "streamed"
    text: str = ""
    thought: str = ""


class Reply(StoredModel):
    """A whole reply from the model. It supersedes the pieces streamed before it."""

    kind: Literal["reply"] = "reply"
    model: str
    text: str = ""
    thought: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    refusal: str = ""  # the provider's reason for one, if it gave any apart from `text`
    usage: Usage | None = None
    # Provider fields that must go back untouched.
    extra: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    is_cut: bool = False  # the stream failed after this much, and the model was asked again
    # How many characters at the start only repeat a reply that was cut, and are not shown again.
    repeated_text: int = 0
    repeated_thought: int = 0
    disclosed: tuple[str, ...] = ()  # the masks' ids of the secrets that the model itself wrote in it


class Consulted(StoredModel):
    """A model's answer to side work, which is no part of the conversation."""

    kind: Literal["consulted"] = "consulted"
    model: str
    purpose: Purpose
    subject: str = ""  # the hash of the image or recording that it puts into words
    text: str = ""  # empty if it was of no use
    usage: Usage | None = None


class Hooked(StoredModel):
    """One of the user's hooks has run."""

    kind: Literal["hooked"] = "hooked"
    on: str
    hook: str  # a plugin's name, or a command
    outcome: Literal["passed", "blocked", "failed"]
    call_id: str = ""


class Rerouted(StoredModel):
    """Requests go to a fallback from here on, or with no `model` back to the chosen one."""

    kind: Literal["rerouted"] = "rerouted"
    model: str | None
    reason: str


class Compacted(StoredModel):
    """From here on the model is given less of what came before, all of which stays in the ledger."""

    kind: Literal["compacted"] = "compacted"
    method: Literal["masked", "summary", "no_reasoning", "no_images", "withheld", "too_long"]
    reason: str
    kept: int = 0  # messages at the end that stay
    most_bytes: int | None = None  # of each result in those
    attachment_bytes: int | None = None  # of each attachment, wherever it is
    spared_images: tuple[str, ...] = ()  # by their hashes
    summary: str = ""
    parts: tuple[Text | Image, ...] = ()  # in place of the messages before those, where they are summarised


class Delegated(StoredModel):
    """A subagent is given a goal. What it does is in its own session, `child`, past the entry `after`."""

    kind: Literal["delegated"] = "delegated"
    call_id: str  # or the run of a crew
    child: str
    name: str
    role: str | None = None
    definition: dict[str, Any] | None = None  # of its role, as it stood
    number: int = 0  # among its parent's runs
    goal: str
    after: int = 0
    worktree: str = ""
    in_background: bool = False


class Reported(StoredModel):
    """How a subagent's run ended."""

    kind: Literal["reported"] = "reported"
    call_id: str
    child: str
    name: str
    role: str | None = None
    status: ChildStatus
    detail: str = ""
    result: str = ""
    files: tuple[str, ...] = ()  # escaped
    merge: str = ""  # what became of its worktree's changes
    patch: str = ""  # the file that holds them, unless all were merged
    is_merge_owed: bool = False  # it was cancelled or not allowed
    usage: Usage | None = None  # its own subagents' included
    is_priced: bool = True  # all of that
    hash: str = ""  # of the run's last entry, which seals it
    subagents: tuple["Reported", ...] = ()  # without their results
    is_earlier: bool = False  # a past turn paid for it


class Crewed(StoredModel):
    """A crew begins, goes on, or is done."""

    kind: Literal["crewed"] = "crewed"
    run: str
    name: str
    objective: str
    is_done: bool = False


class Subcall(StoredModel):
    """A call made by running code or a merge, and not by the model, which does not see it."""

    kind: Literal["subcall"] = "subcall"
    within: str  # the id of the code's own call
    call: ToolCall


class Announced(StoredModel):
    """A tool call is understood and shown. Nothing has been done yet."""

    kind: Literal["announced"] = "announced"
    call_id: str
    card: Card


class Asked(StoredModel):
    kind: Literal["asked"] = "asked"
    call_id: str
    reason: str


class Answered(StoredModel):
    kind: Literal["answered"] = "answered"
    call_id: str
    choice: Literal["once", "always", "reject", "unavailable"]
    by: str
    grants: tuple[str, ...] = ()  # for the rest of the session
    rules: tuple[str, ...] = ()  # for the project, where they are kept
    reason: str = ""
    paths: tuple[str, ...] = ()  # that the call was to read or change, escaped


class Revoked(StoredModel):
    kind: Literal["revoked"] = "revoked"
    grants: tuple[str, ...]


class Started(StoredModel):
    """The intent to run a call, stored before its effect."""

    kind: Literal["started"] = "started"
    call_id: str
    allowed_by: str
    backend: str
    sandbox: str = ""
    owner: str = ""  # marks the processes that it starts, so that they can be found after a crash


class Changed(StoredModel):
    """What a call does to files: stored before an edit, and after a command."""

    kind: Literal["changed"] = "changed"
    call_id: str
    changes: tuple[PathChange, ...]
    gap: str = ""  # why they are not known
    unsure: tuple[PathChange, ...] = ()  # made while a command ran: by it, by the user, or by both
    others: tuple[str, ...] = ()  # escaped paths that changed while an unsandboxed command ran, but not by it
    made_at: str = ""  # set where other entries came between the changes and this one


class GitChanged(StoredModel):
    """How repositories stood before a call, or what a command did to them."""

    kind: Literal["git_changed"] = "git_changed"
    call_id: str
    changes: tuple[GitChange, ...]


class Result(StoredModel):
    kind: Literal["result"] = "result"
    call_id: str
    status: CallStatus
    text: str  # for the model
    display: str | None = None  # for the user; None shows `text`
    exit_code: int | None = None
    images: tuple[Image, ...] = ()  # for the model
    memories: tuple[str, ...] = ()  # that `text` holds
    skills: tuple[str, ...] = ()
    disclosed: tuple[str, ...] = ()  # the masks' ids of the secrets in it, whose reading the user approved


class Planned(StoredModel):
    kind: Literal["planned"] = "planned"
    steps: tuple[PlanStep, ...]


class Cleared(StoredModel):
    """The model forgets the conversation before this entry."""

    kind: Literal["cleared"] = "cleared"


class Undone(StoredModel):
    """Begins a branch from before the turns taken back. It is stored before its `changes` are made."""

    kind: Literal["undone"] = "undone"
    tip: int  # the end of the branch that is left
    changes: tuple[PathChange, ...]
    repositories: tuple[GitChange, ...] = ()


class Redone(StoredModel):
    """Goes on from the `tip` of an undo, and takes that undo's changes back; or takes back only some."""

    kind: Literal["redone"] = "redone"
    changes: tuple[PathChange, ...]
    repositories: tuple[GitChange, ...] = ()


class Parked(StoredModel):
    """A job's turn is left open, for any process to go on with."""

    kind: Literal["parked"] = "parked"
    # By escaped path, the digest of the version that the model has read, and its first unread line.
    seen: dict[str, tuple[str, int | None]] = {}  # noqa: RUF012 (pydantic copies it)


class TurnEnded(StoredModel):
    kind: Literal["turn_ended"] = "turn_ended"
    reason: StopReason
    detail: str = ""  # for the user
    note: str = ""  # for the model


Entry = (
    Setup
    | Retooled
    | Configured
    | Prompt
    | Note
    | Said
    | Streamed
    | Reply
    | Consulted
    | Hooked
    | Rerouted
    | Compacted
    | Delegated
    | Reported
    | Crewed
    | Subcall
    | Announced
    | Asked
    | Answered
    | Revoked
    | Started
    | Changed
    | GitChanged
    | Result
    | Planned
    | Cleared
    | Undone
    | Redone
    | Parked
    | TurnEnded
)

ENTRY_TYPES: dict[str, type[Entry]] = {shape.model_fields["kind"].default: shape for shape in get_args(Entry)}


def has_unknown_cost(entry: Entry) -> bool:
    """Whether more may have been paid for it than its usage says."""
    if isinstance(entry, Reported):
        return not (entry.is_priced or entry.is_earlier)
    return isinstance(entry, Reply | Consulted) and not is_priced(entry.usage)


def usage_of(entry: Entry) -> Usage | None:
    return entry.usage if isinstance(entry, Reply | Consulted | Reported) else None
