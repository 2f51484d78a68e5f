"""Tells the model of the errors that its edits bring in, and lets it ask language servers about the code."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agent.runtime.feature import Feature, FeatureContext, Toolset
from agent.transcript.events import Notice
from sessions.ledger.entries import Note, Reply
from sessions.ledger.values import ToolCall
from tools.backends.local import LocalWorkspace
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolAction, ToolContext
from tools.language.code_intel_tool import intel_tool
from tools.language.edit_review import Review
from tools.language.known_servers import incomplete
from tools.language.new_diagnostics import Problem, Texts
from tools.language.pool import Pool, current_texts
from tools.language.server_process import Launcher
from tools.policy.effects import Read, Write

_ROUND_S = 0.9  # that all the edits of one reply may wait for all servers
_MOST_CHECKED, _MOST_LISTED, _MESSAGE_CHARS = 50, 20, 300


class LanguageServersFeature(Feature):
    def __init__(self, session: FeatureContext, parent: "LanguageServersFeature | None" = None) -> None:
        super().__init__(session)
        self._parent = parent
        self._own_pool: Pool | None = None
        self._basis: tuple[object, ...] = ()
        self._review = Review(lambda: session.toolbox.documents)
        self._before: dict[str, Texts] = {}  # by call
        self._patience_s = _ROUND_S
        self._told: set[str] = set()
        about = "definitions, references, symbols, types and renaming, from language servers"
        self._toolset = Toolset("language", about, [intel_tool(self._pool_to_ask, self._review)])

    def for_subagent(self, session: FeatureContext) -> Feature:
        return LanguageServersFeature(session, self)

    async def load(self) -> Sequence[Path]:
        session, settings, workspace = self.session, self.session.settings, self.session.toolbox.workspace
        basis = (settings.use_language_servers, settings.language_servers, session.is_trusted, workspace)
        if basis == self._basis:
            return ()
        is_same_place = self._basis[-1:] == (workspace,)
        self._basis, unreported = basis, await self._stop()
        if self._parent is None:
            self._told.clear()
            self._check_settings()
        if (pool := self._pool()) and is_same_place:
            self._review.begin(pool, unreported)
        return ()

    def toolsets(self) -> Sequence[Toolset]:
        return [self._toolset] if self._workspace() else []

    async def after_reply(self, reply: Reply) -> None:
        self._patience_s = _ROUND_S

    async def before_call(self, action: ToolAction, context: ToolContext) -> None:
        written = [effect.path for effect in action.effects if isinstance(effect, Write)]
        if not written or not (pool := self._pool()):
            return
        if action.card.kind == "move":  # perhaps of a folder
            written += [path for path in self._review.in_view() if path.is_relative_to(written[0])]
        paths = [path for path in written if self._is_served(pool, path)][:_MOST_CHECKED]
        if paths := list(filter(context.documents.may_read_unasked, paths)):
            before = self._before[context.call_id] = await current_texts(paths, context.documents)
            with self._waiting() as left_s:
                await self._review.look_before(pool, before, left_s)

    async def after_call(
        self, call: ToolCall, action: ToolAction, outcome: ToolOutcome, context: ToolContext
    ) -> ToolOutcome:
        before = self._before.pop(context.call_id, {})
        paths = [effect.path for effect in action.effects if isinstance(effect, Read | Write)]
        if not paths or not (pool := self._pool()):
            return outcome
        self._review.saw(served := [path for path in paths[:_MOST_CHECKED] if self._is_served(pool, path)])
        if self.session.options.mode != "plan":  # a start takes longer than an edit may wait
            for server in (server for path in served for server in pool.servers_for(path)):
                server.start()
        after = await current_texts(before, context.documents) if before else {}
        if checks := self._review.begin(pool, {p: text for p, text in before.items() if text != after[p]}):
            with self._waiting() as left_s:
                await asyncio.wait(checks, timeout=left_s)
        if not (listed := self._listed(self._review.collect(checks))):
            return outcome
        report = f"This change introduced errors:\n{listed}"
        display = None if outcome.display is None else f"{outcome.display}\n{report}".strip()
        return replace(outcome, text=f"{outcome.text}\n{report}", display=display)

    async def notes_for_model(self) -> Sequence[Note]:
        if pool := self._pool():
            await self._review.renew(pool)
        if not (listed := self._listed(self._review.collect())):
            return []
        text = f"Your earlier edits introduced errors:\n{listed}"
        return [Note(text=text, title="A language server found errors in the edits")]

    async def notes_after_last_reply(self) -> Sequence[Note]:
        return await self.notes_for_model()

    async def close(self) -> None:
        unreported = await self._stop()
        if (lender := self._lender()) and (pool := lender._pool()):
            lender._review.begin(pool, unreported)

    @contextmanager
    def _waiting(self) -> Iterator[float]:
        began = time.monotonic()
        yield max(self._patience_s, 0)
        self._patience_s -= time.monotonic() - began

    async def _stop(self) -> Texts:
        pool, self._own_pool = self._own_pool, None
        unreported = await self._review.close()
        if pool:
            await pool.close()
        return unreported

    def _workspace(self) -> LocalWorkspace | None:
        """Where servers would run, if they can."""
        workspace, is_on = self.session.toolbox.workspace, self.session.settings.use_language_servers
        return workspace if is_on and isinstance(workspace, LocalWorkspace) else None

    def _lender(self) -> "LanguageServersFeature | None":
        parent = self._parent
        return (
            parent if parent and parent.session.toolbox.workspace is self.session.toolbox.workspace else None
        )

    def _pool(self) -> Pool | None:
        if lender := self._lender():
            return lender._pool()
        if self._own_pool is None and (workspace := self._workspace()):
            session, toolbox = self.session, self.session.toolbox
            project = Path(toolbox.project.folder)

            def tell(title: str, detail: str) -> None:
                if (
                    session.toolbox.workspace is workspace
                ):  # one that is replaced ends its servers as it closes
                    self._tell(title, detail)

            launcher = Launcher(workspace, toolbox.gate().classifier, project, session.is_trusted, tell)
            self._own_pool = Pool(
                session.settings.language_servers, launcher, lambda: session.toolbox.documents
            )
        return self._own_pool

    def _pool_to_ask(self) -> Pool:
        if pool := self._pool():
            return pool
        raise ToolError("Language servers are off. Use search instead.")

    def _is_served(self, pool: Pool, path: Path) -> bool:
        is_inside = self.session.toolbox.workspace.folders.root_of(path) is not None
        return is_inside and any(not server.fault for server in pool.servers_for(path))

    def _listed(self, problems: list[Problem]) -> str:
        toolbox = self.session.toolbox
        shown = set(filter(toolbox.documents.may_read_unasked, {problem.path for problem in problems}))
        alike: dict[tuple[Path, str], list[int]] = {}
        for each in sorted(problems, key=lambda problem: (problem.path, problem.line)):
            said = f"{each.message[:_MESSAGE_CHARS]} [{each.origin}]"
            alike.setdefault((each.path, said), []).append(each.line)
        lines = [
            f"{toolbox.workspace.folders.display_name(path)}:{first}: {said}"
            + f" (and {len(others):,} more like it)" * bool(others)
            for (path, said), (first, *others) in alike.items()
            if path in shown
        ]
        more = [f"and {len(lines) - _MOST_LISTED:,} more"] * (len(lines) > _MOST_LISTED)
        return "\n".join(lines[:_MOST_LISTED] + more)

    def _check_settings(self) -> None:
        settings = self.session.settings
        if not settings.use_language_servers:
            return
        for name in incomplete(settings.language_servers):
            detail = f"Give language_servers.{name} both a command and extensions."
            self._tell(f"The language server {name} cannot be used", detail)
        if not self._workspace() and any(each.enabled for each in settings.language_servers.values()):
            detail = (
                f"They run only with the local backend, and this is {self.session.toolbox.workspace.backend}."
            )
            self._tell("Language servers are off", detail)

    def _tell(self, title: str, detail: str) -> None:
        if self._parent:
            self._parent._tell(title, detail)
        elif title not in self._told:
            self._told.add(title)
            self.session.notify(Notice("warning", title, detail))
