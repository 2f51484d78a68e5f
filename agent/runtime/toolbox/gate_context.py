"""Gives the gate what it needs to know about a workspace, its settings and its project."""

import asyncio
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.config.projects import Project
from agent.config.settings import Settings
from sessions.ledger.values import Mode
from tools.backends.remote import RemoteWorkspace
from tools.backends.remote_view import RemoteFileView
from tools.checkpoints.git.forecast import files_replaced_by_git
from tools.checkpoints.worktrees.worktree import Worktree
from tools.policy.effects import Effect, Execute, Write
from tools.policy.gate import Gate
from tools.policy.gate_state import Rejections, ShellContext
from tools.policy.verdicts import Verdict
from tools.workspace.file_view import FileView, LocalFileView
from tools.workspace.git_config import find_hook_paths
from tools.workspace.interface import Workspace
from tools.workspace.path_kinds import PathClassifier

_NOTHING_REJECTED = Rejections()


@dataclass(frozen=True)
class GateContext:
    workspace: Workspace
    settings: Settings
    project: Project
    worktrees: tuple[Worktree, ...] = ()  # the workspace is the last, a copy of the one before
    # The skills folders on this machine. The session fills it in, and every copy of the judge shares it.
    skill_folders: list[Path] = field(default_factory=list, compare=False)
    hidden_paths: tuple[Path, ...] = ()  # These are guarded like Talaria's own folders.

    def gate(
        self,
        mode: Mode,
        spill: Path | None = None,
        grants: Set[str] = frozenset(),
        rejections: Rejections = _NOTHING_REJECTED,
        inherited_output: Sequence[Path] = (),
    ) -> Gate:
        """One that can judge anything but a command."""
        workspace, home, permissions = self.workspace, self.project.home, self.settings.permissions
        own = [*home.roots] * workspace.is_local
        own += [each.origin.resolve() for each in self.worktrees]  # whose secrets nothing else would guard
        user_home, *own_folders = map(workspace.folders.to_user_spelling, (workspace.user_home, *own))
        lent = (*inherited_output, *(path for each in self.worktrees for path in each.lent))
        places = PathClassifier(
            workspace.folders,
            user_home,
            tuple(own_folders),
            spill,
            permissions.secrets,
            readable_outside=lent,
        )
        if self.skill_folders and workspace.is_local:
            places = replace(places, readable_outside=(*lent, *self._skills_beyond(places)))
        if self.hidden_paths:
            places = replace(places, guarded_folders=(*places.guarded_folders, *self.hidden_paths))
        return Gate(mode, places, frozenset(grants), permissions, rejections, why_no_undo=self._why_no_undo())

    async def with_shell(self, gate: Gate) -> Gate:
        workspace = self.workspace
        shell = ShellContext(
            self._view(),
            await workspace.environment(),
            await workspace.sandboxing(),
            tuple(await asyncio.to_thread(self.project.grants, workspace.backend)),
            is_posix=workspace.shell_name in ("bash", "sh"),
            git_forecast=files_replaced_by_git if workspace.is_local else None,
        )
        return replace(await self._with_hooks(gate), shell=shell)

    async def verdict(self, gate: Gate, effects: Sequence[Effect]) -> Verdict:
        if not any(isinstance(effect, Execute) for effect in effects):
            writes = any(isinstance(effect, Write) for effect in effects)
            return (await self._with_hooks(gate) if writes else gate).judge(effects)
        return await asyncio.to_thread((await self.with_shell(gate)).judge, effects)

    def _why_no_undo(self) -> str:
        if self.workspace.is_local or not self.settings.checkpoints:
            return ""
        return f"undo does not reach the {self.workspace.backend} backend"

    def _skills_beyond(self, places: PathClassifier) -> list[Path]:
        """Not those that are open anyway, since a sandbox makes what is lent read-only."""
        paths = map(places.folders.to_user_spelling, self.skill_folders)
        return [path for path in paths if not places.is_inside(path) or places.is_secret(path)]

    async def _with_hooks(self, gate: Gate) -> Gate:
        hooks = await asyncio.to_thread(find_hook_paths, self.workspace.folders, self._view())
        return replace(gate, classifier=replace(gate.classifier, hooks=hooks))

    def _view(self) -> FileView:
        if isinstance(self.workspace, RemoteWorkspace):
            return RemoteFileView(self.workspace, asyncio.get_running_loop())
        return LocalFileView(self.workspace.folders)
