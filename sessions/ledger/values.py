"""The values that stored entries are made of.

This is a file format: a field may be added with a default, but none may be renamed or removed.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict, Field

Mode = Literal["plan", "ask", "auto", "full"]
StopReason = Literal[
    "end_turn",
    "max_tokens",
    "max_turn_requests",
    "max_time",
    "max_cost",
    "repeating",
    "refusal",
    "cancelled",
    "failed",
    "interrupted",
]
Thinking = Literal["default", "off", "low", "medium", "high", "max"]
ChildStatus = Literal["done", "failed", "stopped", "blocked", "rejected", "cancelled", "interrupted"]
Purpose = Literal["summary", "description", "verdict", "lessons", "transcription", "image", "unfinished"]
CallStatus = Literal["done", "failed", "refused", "rejected", "skipped", "cancelled", "unknown"]

_SHARED_NAMES: dict[frozenset[str], set[str]] = {}


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, from_attributes=True)

    def model_post_init(self, _context: object) -> None:
        """Share the set of given fields. With one for each object, these are half of a history's memory."""
        names = self.model_fields_set
        object.__setattr__(self, "__pydantic_fields_set__", _SHARED_NAMES.setdefault(frozenset(names), names))


class Options(StoredModel):
    """What the user has chosen for a session."""

    cwd: str
    extra_roots: tuple[str, ...] = ()
    mode: Mode = "ask"
    model: str | None = None
    thinking: Thinking = "default"
    backend: str | None = None  # None: as the settings say
    role: str | None = None
    parent: str | None = None  # the session whose subagent this is
    client_prompt: str = ""
    client_prompt_overrides: bool = False
    tool_switches: tuple[str, ...] = ()  # each "+" or "-" and a toolset or tool, in the order given


class Text(StoredModel):
    type: Literal["text"] = "text"
    text: str


class Image(StoredModel):
    type: Literal["image"] = "image"
    mime_type: str
    data: str  # base64


class Resource(StoredModel):
    """Something attached to a prompt: embedded when `text` is set, else a link."""

    type: Literal["resource"] = "resource"
    uri: str
    name: str
    text: str | None = None
    path: str | None = None
    lines: tuple[int, int] | None = None


class Speech(StoredModel):
    """A recording. Its words are a part of their own, and no Text, so that they are never a slash command."""

    type: Literal["speech"] = "speech"
    mime_type: str
    digest: str  # of the recording
    text: str = ""  # empty until it is transcribed
    data: bytes = Field(b"", exclude=True, repr=False)  # never stored

    @property
    def words(self) -> str:
        return self.text or "[audio that was not transcribed]"


Part = Text | Image | Resource | Speech


class ToolSpec(StoredModel):
    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(StoredModel):
    id: str
    name: str
    arguments: str  # as the model wrote them, so not always JSON
    extra: dict[str, Any] = {}  # provider fields that must go back untouched


class Usage(StoredModel):
    input_tokens: int  # cached ones included
    output_tokens: int
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    is_partial: bool = False  # it holds a low estimate, so the true figures are these or more


def is_priced(usage: Usage | None) -> bool:
    """Whether its whole cost is known."""
    return usage is not None and usage.cost_usd is not None and not usage.is_partial


def total_usage(usages: Sequence[Usage]) -> Usage | None:
    """The sum of what was reported. What was never reported stays unknown, not zero."""
    if not usages:
        return None
    cached = [usage.cached_tokens for usage in usages if usage.cached_tokens is not None]
    written = [usage.cache_write_tokens for usage in usages if usage.cache_write_tokens is not None]
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    return Usage(
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cached_tokens=sum(cached) if cached else None,
        cache_write_tokens=sum(written) if written else None,
        cost_usd=sum(costs) if costs else None,
        is_partial=any(usage.is_partial for usage in usages),
    )


class Diff(StoredModel):
    path: str
    old: str | None  # None: the file did not exist
    new: str | None  # None: the file is deleted
    skipped: int = 0  # lines that come before these texts, in a file too long to show whole


class Location(StoredModel):
    path: str
    line: int | None = None


class Card(StoredModel):
    """How a tool call is shown to the user."""

    title: str
    kind: str = "other"
    locations: tuple[Location, ...] = ()
    diffs: tuple[Diff, ...] = ()
    command: str | None = None
    cwd: str | None = None
    code: str | None = None


class PlanStep(StoredModel):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class PathVersion(StoredModel):
    """What was at a path."""

    kind: Literal["file", "link", "folder", "ignored"]
    blob: str = ""  # git's id for its content, in the project's checkpoint store; empty if none was kept
    mode: int | None = None


class PathChange(StoredModel):
    path: str  # escaped
    before: PathVersion | None
    after: PathVersion | None


class GitChange(StoredModel):
    """What became of a git repository. With no `after`, it is only how the repository was found."""

    folder: str  # the top of its working tree, escaped
    head: str = ""  # where it was found: a branch's full name or a commit, escaped
    commit: str = ""  # that `head` stood at
    before: str = ""  # git's id for its refs, index and stash, in the project's checkpoint store
    after: str = ""
    is_certain: bool = True  # else it may be the user's doing

    def reversed(self) -> "GitChange":
        return self.model_copy(update={"before": self.after, "after": self.before}) if self.after else self


def escape_path(path: str) -> str:
    """`path` with each % and each byte that is not UTF-8 as %XX, since JSON can hold only text."""
    return re.sub("[%\udc80-\udcff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)


def unescape_path(path: str) -> str:
    return unquote(path, errors="surrogateescape")
