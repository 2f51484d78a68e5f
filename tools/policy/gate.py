"""The one place that decides whether an effect runs, is asked about, or is refused."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tools.policy.effects import (
    Effect,
    Execute,
    LeavePlanMode,
    Read,
    SaveKnowledge,
    ScheduleWork,
    SendInput,
    UseExternal,
    Write,
)
from tools.policy.gate_state import Rejections, ShellContext
from tools.policy.permissions import Permissions, matching_tool_rule
from tools.policy.verdicts import IN_PLAN_MODE, Allow, Ask, Mode, Refuse, Verdict
from tools.workspace.path_kinds import PathClassifier

if TYPE_CHECKING:
    pass

_WORKSPACE_EDITS = "edits"


@dataclass(frozen=True)
class Gate:
    mode: Mode
    classifier: PathClassifier
    grants: Set[str] = frozenset()  # the session's
    permissions: Permissions = field(default_factory=Permissions)
    rejections: Rejections = field(default_factory=Rejections)
    shell: ShellContext | None = None
    why_no_undo: str = ""  # set if no edit can be undone, and the user has not chosen that

    def judge(self, effects: Iterable[Effect]) -> Verdict:
        """The strictest verdict on any of `effects`. Judging a command looks at files, and so blocks."""
        verdicts = [self._judge(effect) for effect in effects]
        if refusal := next((verdict for verdict in verdicts if isinstance(verdict, Refuse)), None):
            return refusal
        asks = [verdict for verdict in verdicts if isinstance(verdict, Ask)]
        if len(asks) < 2:
            return next(iter(asks or verdicts), self._by_mode)
        return Ask(
            reason=" ".join(dict.fromkeys(ask.reason for ask in asks)),
            always=" and ".join(dict.fromkeys(ask.always for ask in asks)),
            grants=tuple(dict.fromkeys(grant for ask in asks for grant in ask.grants)),
        )

    def may_read(self, path: Path) -> bool:
        return isinstance(self._judge(Read(path)), Allow)

    @property
    def _by_mode(self) -> Allow:
        return Allow(f"mode {self.mode}")

    def _judge(self, effect: Effect) -> Verdict:
        if isinstance(effect, Execute):
            from tools.policy.command_verdict import (
                judge_command,  # the parser and its rules are slow to load
            )

            return judge_command(effect, self)
        if isinstance(effect, ScheduleWork) and self.mode == "plan":
            return Refuse(IN_PLAN_MODE)
        if isinstance(effect, SaveKnowledge | ScheduleWork):
            return Ask(effect.reason, always="")
        if isinstance(effect, UseExternal):
            return self._judge_reach(effect)
        if self.mode == "full":
            return self._by_mode
        match effect:
            case Read(path):
                ask = self._ask_to_read(path)
            case Write(path, caution):
                ask = self._ask_to_write(path, caution)
            case SendInput():
                ask = self._ask_to_feed(effect)
            case LeavePlanMode():
                reason = "The agent asks to leave plan mode and carry this out. Once means ask mode."
                return Ask(reason, "it, in auto mode") if self.mode == "plan" else self._by_mode
        if ask is None:
            return self._by_mode
        if self.mode == "plan":
            return Refuse(f"{ask.reason} {IN_PLAN_MODE}")
        is_granted = ask.grants and self.grants >= set(ask.grants) and not self._is_held(effect)
        return Allow(f"grant {ask.grants[0]}") if is_granted else ask

    def _judge_reach(self, reach: UseExternal) -> Verdict:
        if rule := matching_tool_rule(reach.name, self.permissions.deny_tools):
            return Refuse(f"The user's rule deny_tools = {rule!r} forbids this.")
        if self.mode == "full":
            return self._by_mode
        if self.mode == "plan" and not reach.only_reads:
            return Refuse(f"{reach.reason} {IN_PLAN_MODE}")
        grant = f"use {reach.name}"
        if reach.only_reads or not self.rejections.is_recent:
            if rule := matching_tool_rule(reach.name, self.permissions.allow_tools):
                return Allow(f"rule {rule}")
            if grant in self.grants:
                return Allow(f"grant {grant}")
        return Ask(reach.reason, f"`{reach.name}` in this session", (grant,))

    def _is_held(self, effect: Effect) -> bool:
        """A rejection comes before any grant."""
        if isinstance(effect, SendInput):
            return self.rejections.is_recent or any(
                path.name in effect.text for path in self.rejections.paths
            )
        return isinstance(effect, Write) and (
            self.rejections.is_recent or effect.path in self.rejections.paths
        )

    def _ask_to_read(self, path: Path) -> Ask | None:
        if self.classifier.is_secret(path):
            reason = f"{self.classifier.folders.display_name(path)} may hold secrets."
        elif self.classifier.is_inside(path) or self.classifier.is_readable_outside(path):
            return None
        else:
            reason = f"{path} is outside the workspace."
        return Ask(reason, "reading this path in this session", (f"read {path}",))

    def _ask_to_write(self, path: Path, caution: str) -> Ask | None:
        places, name = self.classifier, self.classifier.folders.display_name(path)
        if not places.is_inside(path):
            reason = f"{path} is outside the workspace."
        elif path in places.folders.roots:
            reason = f"{path} is the workspace itself."
        elif places.is_secret(path) or places.holds_secrets(path):
            reason = f"{name} may hold secrets."
        elif places.is_control_file(path) or places.may_hold_control_files(path):
            reason = f"{name} can control what runs later."
        elif any(rejected.is_relative_to(path) for rejected in self.rejections.paths):
            reason = f"You rejected a change to {name} earlier."
        elif self.rejections.is_recent and (self.mode == "auto" or _WORKSPACE_EDITS in self.grants):
            reason = "You have just rejected something, and this could do the same."
        elif caution:
            reason = ""
        else:
            return self._ask_to_edit()
        return Ask(f"{reason} {caution}".strip(), "changing this path in this session", (f"write {path}",))

    def _ask_to_edit(self) -> Ask | None:
        """For an ordinary file of the workspace."""
        if self.why_no_undo:
            reason = f"Changes the workspace. This cannot be undone, because {self.why_no_undo}."
        elif self.mode == "auto":
            return None
        else:
            reason = "Changes the workspace."
        return Ask(reason, "all edits in this session", (_WORKSPACE_EDITS,))

    def _ask_to_feed(self, feed: SendInput) -> Ask | None:
        if self.mode == "auto" and feed.is_confined and not self._is_held(feed):
            return None
        reason = "Sends input to a running command, which may act on it."
        return Ask(reason, "input to this command in this session", (f"feed {feed.command}",))
