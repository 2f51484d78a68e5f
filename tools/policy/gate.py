"""The one place that decides whether an effect runs, is asked about, or is refused."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tools.policy.effects import Effect, Execute, Read, Write
from tools.workspace import Folders

Mode = Literal["plan", "ask", "auto", "full"]

MODES: dict[Mode, str] = {
    "plan": "Reads only: changes and commands are refused",
    "ask": "Asks before every change and command",
    "auto": "Edits the workspace freely, asks before commands",
    "full": "Does everything without asking",
}

_WORKSPACE_EDITS = "edits"
# What is written here can run code later, or change what Talaria itself is allowed.
_CONTROL_FOLDERS = frozenset({".git", ".talaria"})


@dataclass(frozen=True)
class Allow:
    by: str


@dataclass(frozen=True)
class Ask:
    reason: str
    always: str  # what answering "always" allows, in words
    grants: tuple[str, ...]  # the same, as the gate knows it


@dataclass(frozen=True)
class Refuse:
    reason: str


Verdict = Allow | Ask | Refuse


@dataclass(frozen=True)
class Gate:
    mode: Mode
    folders: Folders
    grants: Set[str]
    spill_folder: Path  # this session's long output, which it may always read
    home_folders: tuple[Path, ...] = ()  # Talaria's own, which count as outside even when inside

    def judge(self, effects: Iterable[Effect]) -> Verdict:
        """The strictest verdict on any of `effects`."""
        allowed, asks = Allow(f"mode {self.mode}"), list[Ask]()
        for effect in effects:
            verdict = self._judge(effect)
            if isinstance(verdict, Refuse):
                return verdict
            if verdict and self.grants >= set(verdict.grants):
                allowed = Allow(f"grant {verdict.grants[0]}")
            elif verdict:
                asks.append(verdict)
        if not asks:
            return allowed
        return Ask(
            reason=" ".join(dict.fromkeys(ask.reason for ask in asks)),
            always=" and ".join(dict.fromkeys(ask.always for ask in asks)),
            grants=tuple(dict.fromkeys(grant for ask in asks for grant in ask.grants)),
        )

    def is_inside(self, path: Path) -> bool:
        """Whether `path` is part of the workspace."""
        root = self.folders.root_of(path)
        return root is not None and not any(
            path.is_relative_to(home) and home.is_relative_to(root) for home in self.home_folders
        )

    def may_read(self, path: Path) -> bool:
        return isinstance(self.judge([Read(path)]), Allow)

    def _judge(self, effect: Effect) -> Ask | Refuse | None:
        if self.mode == "full":
            return None
        match effect:
            case Read(path) if self.is_inside(path) or path.is_relative_to(self.spill_folder):
                return None
            case Read(path):
                return Ask(f"{path} is outside the workspace.", "reading this path", (f"read {path}",))
            case _ if self.mode == "plan":
                return Refuse(
                    "Plan mode allows no changes and no commands. Describe what you would do; "
                    "the user can switch the mode."
                )
            case Write(path):
                return self._judge_write(path)
            case Execute(command, cwd):
                return Ask(f"Runs a command in {cwd}.", "this exact command", (f"run {command!r} in {cwd}",))

    def _judge_write(self, path: Path) -> Ask | None:
        root = self.folders.root_of(path)
        if root is None or not self.is_inside(path):
            reason = f"{path} is outside the workspace."
        elif path in self.folders.roots:
            reason = f"{path} is the workspace itself."
        elif any(home.is_relative_to(path) for home in self.home_folders):
            reason = f"{self.folders.name(path)} holds Talaria's own settings or sessions."
        elif _CONTROL_FOLDERS.intersection(part.lower() for part in path.relative_to(root).parts):
            reason = f"{self.folders.name(path)} can control what runs later."
        elif self.mode == "auto":
            return None
        else:
            return Ask("Changes the workspace.", "all edits", (_WORKSPACE_EDITS,))
        return Ask(reason, "changing this path", (f"write {path}",))
