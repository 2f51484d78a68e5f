"""An open session: its options, its workspace, and the turns that this process runs in it."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent import commands
from agent.briefing import Briefing
from agent.calls import Calls
from agent.door import Door
from agent.errors import BadRequestError
from agent.events import Notice, Titled
from agent.home import Home
from agent.journal import Journal
from agent.loop import run_loop
from agent.models.catalogue import Catalogue
from agent.models.in_use import ModelInUse
from agent.models.scripted import is_scripted
from agent.plan import plan_tool
from agent.question import question_tool
from agent.recall import recall_tool
from agent.settings import Settings
from agent.settling import holding, recover
from agent.steps import TurnSteps
from agent.toolbox import Toolbox
from agent.turn import Turn
from sessions.entries import Options, Part, Prompt, StopReason, Text
from sessions.ledger import Ledger, SessionRecord
from sessions.queue import Lease
from tools.cancellation import uninterrupted
from tools.registry import WORKSPACE_TOOLS
from tools.workspace import Folders, Workspace


def folders_of(options: Options) -> Folders:
    return Folders(Path(options.cwd), tuple(map(Path, options.extra_roots)))


class Session:
    def __init__(
        self,
        record: SessionRecord,
        settings: Settings,
        door: Door,
        workspace: Workspace,
        *,
        ledger: Ledger,
        catalogue: Catalogue,
        home: Home,
    ) -> None:
        self.id = record.id
        self.title = record.title
        self.options = record.options
        self.settings = settings
        self.door = door
        self.workspace = workspace
        self.journal = Journal(ledger, record)
        self.notices: list[Notice] = []  # kept for the next turn, since editors show nothing between turns
        self.model = ModelInUse(catalogue, settings, self.journal)
        self._ledger = ledger
        self._home = home
        self._queue = ledger.queue(record.id)
        self._turns: list[Turn] = []
        self._line: list[asyncio.Task[Any]] = []  # what holds or awaits the lease in this process, in order
        self._toolbox = Toolbox(
            (
                *WORKSPACE_TOOLS,
                plan_tool(self.journal),
                question_tool(self.journal, door.approver),
                recall_tool(ledger, record.id),
            ),
            workspace,
            door.buffers,
            mode=lambda: self.options.mode,
            journal=self.journal,
            home=home,
            settings=settings,
        )

    def submit(self, parts: Sequence[Part]) -> Turn:
        """Queue a prompt. It runs after those already submitted, here or in another process."""
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise BadRequestError("prompt: it is empty.")
        earlier = [task for task in self._line if not task.done()]
        prompt = commands.read_prompt(parts)
        turn = Turn(
            prompt,
            self._work,
            self.journal,
            self._queue,
            self.workspace,
            earlier,
            self.settings.limits.lease_s,
        )
        self._turns = [*(turn for turn in self._turns if not turn.task.done()), turn]
        self._line = [*earlier, turn.task]
        return turn

    def cancel(self) -> None:
        """Cancel the running turn and those queued behind it."""
        for turn in self._turns:
            turn.cancel()

    async def configure(self, **changes: Any) -> None:
        """Change fields of `options`. A running turn follows them from its next step."""
        options = self.options.model_copy(update=changes)
        if options != self.options:
            self.options, self.workspace.folders = options, folders_of(options)
            await self._ledger.set_options(self.id, options)

    async def restore(self) -> None:
        """Read the session from the ledger, closing any turn whose process has died."""
        if all(task.done() for task in self._line):
            self._line = [asyncio.create_task(self._restore())]
            await uninterrupted(self._line[0])

    async def _restore(self) -> None:
        await self.journal.catch_up()
        for start, end in self.journal.history.command_times():
            self._toolbox.documents.command_ran(start, end)
        claim = await self._queue.claim(None)
        if isinstance(claim, Lease):
            async with holding(claim, self.journal, self.settings.limits.lease_s):
                await recover(self.journal, claim, self.workspace)

    async def replay(self) -> None:
        await self.journal.replay(self.door.listener)
        if self.title:
            self.door.listener.show(Titled(self.title))

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*(turn.ending() for turn in self._turns))
        await self.model.close()
        await self.workspace.close()

    async def _work(self, prompt: Prompt) -> StopReason:
        while self.notices:
            self.journal.emit(self.notices.pop(0))
        if prompt.local:
            await commands.run_command(prompt, self.journal, self._toolbox)
            return "end_turn"
        if is_scripted(self.options.model):
            detail = f"The replies come from {self.options.model}, not from a language model."
            self.journal.emit(Notice("info", "Scripted model", detail))
        if self.title is None:
            await self._name_after(prompt)
        self.model.forget()
        limits = self.settings.limits
        steps = TurnSteps(
            self.journal,
            lambda: self.options,
            self.model,
            Briefing(self.journal, self._toolbox, self._home.config_folder, limits.instruction_bytes),
            Calls(self._toolbox, self.journal, self.door.approver),
            limits.model_retries,
            [prompt],
        )
        return await run_loop(steps, limits.model_calls)

    async def _name_after(self, prompt: Prompt) -> None:
        self.title = (await self._ledger.get(self.id)).title
        if self.title is None:
            self.title = prompt.summary()
            await self._ledger.set_title(self.id, self.title)
        self.journal.emit(Titled(self.title))
