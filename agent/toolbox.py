"""A session's tools, and what they work with."""

import uuid
from collections.abc import Callable, Iterable
from typing import Any

from agent.changes import JournalWitness
from agent.events import CallOutput
from agent.home import Home
from agent.journal import Journal
from agent.settings import Settings
from sessions.entries import Mode
from tools.checkpoints.keeper import Checkpoints
from tools.contract import Context, Tool
from tools.files.documents import Documents
from tools.live import LiveOutput
from tools.policy.gate import Gate
from tools.workspace import Buffers, Workspace


class Toolbox:
    def __init__(
        self,
        tools: Iterable[Tool[Any]],
        workspace: Workspace,
        buffers: Buffers | None,
        *,
        mode: Callable[[], Mode],
        journal: Journal,
        home: Home,
        settings: Settings,
    ) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self.workspace = workspace
        limits = settings.limits
        self.checkpoints = Checkpoints(
            home.checkpoints,
            journal.session_id,
            workspace,
            limits,
            JournalWitness(journal),
            excluded=(home.config_folder, home.data_folder),
            enabled=settings.checkpoints,
        )
        self.documents = Documents(
            workspace, buffers, limits.editable_bytes, lambda p: self.gate().may_read(p)
        )
        self._mode = mode
        self._journal = journal
        self._home = home
        self._limits = limits

    def gate(self) -> Gate:
        """The gate as it stands now. Mode and grants can change in the middle of a turn."""
        return Gate(
            self._mode(),
            self.workspace.folders,
            self._journal.history.grants,
            self._home.output(self._journal.session_id),
            (self._home.config_folder, self._home.data_folder),
        )

    def context(self, call_id: str = "") -> Context:
        output = LiveOutput(lambda text: self._journal.emit(CallOutput(call_id, text)))
        spill_file = self._home.output(self._journal.session_id) / f"{uuid.uuid4().hex[:12]}.txt"
        return Context(
            call_id, self.workspace, self.documents, self.checkpoints, self._limits, spill_file, output
        )
