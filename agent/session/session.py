"""An open session. It joins the session's parts together, and queues its turns in this process."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agent.base.errors import BadRequestError
from agent.commands.context import CommandContext
from agent.commands.options import OPTION_COMMANDS, OptionCommands
from agent.commands.parsing import read_prompt, split_command, subagent_to_cancel
from agent.config.home import Home
from agent.config.load import LoadedSettings
from agent.config.settings import Settings
from agent.models.catalogue import ModelCatalogue
from agent.models.cost_guard import CostGuard
from agent.models.session_models import SessionModels
from agent.runtime.context.archive import with_archive
from agent.runtime.context.compaction import Compactor
from agent.runtime.context.image_fitter import ImageFitter
from agent.runtime.feature import Feature, FeatureContext
from agent.runtime.guided.guidance import Guidance
from agent.runtime.model_retry import ModelRetry
from agent.runtime.secrets.entry_masking import SecretScreen
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.gate_context import GateContext
from agent.runtime.toolbox.toolbox import Toolbox
from agent.runtime.toolbox.workspace_factory import WorkspaceFactory
from agent.session.feature_context import SessionFeatureContext
from agent.session.feature_set import FeatureSet
from agent.session.lease import holding_lease
from agent.session.model_turn import ModelTurn
from agent.session.notices import Notices
from agent.session.project_trust import ProjectTrust
from agent.session.prompt_resolver import PromptResolver
from agent.session.refresh import Refresher
from agent.session.role_selection import RoleSelector
from agent.session.runtime_parts import RuntimeParts, RuntimePartsHolder
from agent.session.settings_reloader import LoadSettings, SettingsReloader
from agent.session.slash_commands import SlashCommands
from agent.session.title import SessionTitle
from agent.session.tools.ask_user import question_tool
from agent.session.tools.plan import leave_plan_tool, plan_tool
from agent.session.tools.search_sessions import search_sessions_tool
from agent.session.turn import Turn
from agent.session.turn_cleanup import recover_after_crash
from agent.session.turn_runner import TurnRunner
from agent.subagents.delegate_tool import delegate_tool
from agent.subagents.manager import SubagentManager
from agent.subagents.parent_link import ParentLink
from agent.subagents.replay import replay_events
from agent.subagents.role_finder import RoleFinder
from agent.subagents.tasks import ParentState
from agent.transcript.events import Notice, TitleChanged
from agent.transcript.frontend import Frontend
from agent.transcript.journal import Journal
from agent.transcript.session_options import SessionOptions
from agent.transcript.submission import Submission, TurnResult
from sessions.ledger.entries import Consulted, Prompt, Said
from sessions.ledger.ledger import Ledger, SessionRecord
from sessions.ledger.turn_queue import Admission, Lease
from sessions.ledger.values import Options, Part, Text
from tools.base.cancellation import uninterrupted
from tools.builtin.read_file import READ_FILE
from tools.builtin.registry import WORKSPACE_TOOLS
from tools.contract.tool import Tool
from tools.sandbox.private_folders import SandboxedCommands
from tools.secrets.detector import SecretDetector
from tools.workspace.interface import Workspace


@dataclass(frozen=True)
class SessionDependencies:
    """What a host gives to each of its sessions. Only `Session` sees this: its parts get what they need."""

    home: Home
    environ: Mapping[str, str]
    ledger: Ledger
    catalogue: ModelCatalogue
    detector: SecretDetector
    sandboxed_commands: SandboxedCommands
    workspaces: WorkspaceFactory
    roles: RoleFinder
    load_settings: LoadSettings
    make_features: Callable[[FeatureContext], Sequence[Feature]]
    transcribe: Callable[[FeatureContext, Prompt, list[Consulted]], Awaitable[None]]


class Session:
    def __init__(
        self,
        record: SessionRecord,
        loaded: LoadedSettings,
        frontend: Frontend,
        dependencies: SessionDependencies,
        parent: "Session | None" = None,
        parent_link: ParentLink | None = None,
    ) -> None:
        """A subagent's session has a `parent` and a `parent_link`. Any other has neither."""
        self.id = record.id
        self.frontend = frontend
        self.environ = dependencies.environ
        self.ledger = dependencies.ledger
        self.journal = Journal(self.ledger, record)
        self._dependencies = dependencies
        self._parent_link = parent_link

        self._turns: list[Turn] = []
        self._last_option_command: Submission | None = None
        # The tasks that hold or wait for the session's lease in this process, in order.
        self._lease_queue: list[asyncio.Task[Any]] = []

        self._create_state(record, loaded, parent)
        self._create_features(parent)
        self._create_turn_runner()
        self._runtime.build(self.options, self.settings)

    @property
    def title(self) -> str | None:
        return self._title.text

    @property
    def options(self) -> Options:
        return self._options.current

    @property
    def settings(self) -> Settings:
        return self._settings.current

    @property
    def toolbox(self) -> Toolbox:
        return self._runtime.toolbox

    @property
    def models(self) -> SessionModels:
        return self._runtime.parts.models

    @property
    def workspace(self) -> Workspace:
        return self.toolbox.workspace

    @property
    def is_busy(self) -> bool:
        return bool(self.subagents.tree.running) or self._has_unfinished_turn()

    @property
    def latest_turn(self) -> Turn | None:
        return self._turns[-1] if self._turns else None

    def notify(self, notice: Notice) -> None:
        """Show a notice to the user. Between turns it waits for the start of the next."""
        self._notices.notify(notice)

    def adopt(self, record: SessionRecord) -> None:
        """Take the options and the title from `record`, which another process may have changed."""
        self._options.current = record.options
        self._title.text = record.title

    async def model_choices(self) -> list[str]:
        """The models that can be chosen, with the keys of this session's environment."""
        return await self._dependencies.catalogue.models_to_offer(self.settings, in_use=self.options.model)

    async def set_option(self, name: str, value: str) -> None:
        """Check and set the "mode", "model" or "thinking" that the user has picked in a front end."""
        await self._option_commands.set_option(name, value)

    async def configure(self, **changes: Any) -> None:
        """Change fields of `options`. A running turn uses the new mode and model from its next step."""
        await self._options.save(**changes)

    def submit(self, parts: Sequence[Part], key: str = "") -> Submission:
        """Queue a prompt. It runs after those already submitted, here or in another process.

        `/mode`, `/model` and `/thinking` do not wait for a running turn, which they are often meant for.
        """
        if all(isinstance(part, Text) and not part.text.strip() for part in parts):
            raise BadRequestError("prompt: it is empty.")

        # A subagent's prompt is a model's words, and so never a command.
        prompt = Prompt(parts=tuple(parts)) if self._parent_link else read_prompt(parts)
        if key:
            prompt = prompt.model_copy(update={"key": key})
        if not prompt.local:
            return self.run(prompt)

        if subagent := subagent_to_cancel(prompt):  # The command's own turn would come too late for this.
            self.subagents.tree.cancel(subagent)
        name, _ = split_command(parts)
        if name in OPTION_COMMANDS:
            self._last_option_command = self._submit_option_command(prompt)
            return self._last_option_command
        return self.run(prompt)

    def run(self, start: Prompt | Admission | None) -> Turn:
        """Start a turn for a new prompt, or for a queued one. None resumes a job's open turn."""
        earlier = [task for task in self._lease_queue if not task.done()]
        turn = Turn(
            start,
            self._prompt_resolver,
            self._turn_runner,
            self.journal,
            self.toolbox,
            earlier,
            self.settings.limits.lease_s,
            is_durable=self._is_job,
        )
        self._turns = [other for other in self._turns if not other.task.done()]
        self._turns.append(turn)
        self._lease_queue = [*earlier, turn.task]
        return turn

    def cancel(self) -> None:
        """Cancel the running turn and those queued behind it, and all subagents."""
        if self._parent_link is None:
            self.subagents.tree.cancel()
        for turn in self._turns:
            turn.cancel()

    def interrupt(self, cause: str) -> None:
        """As `cancel`, but because Talaria is stopping. `cause` is a sentence that tells the user why."""
        tree = self.subagents.tree
        tree.interruption = tree.interruption or cause
        for turn in self._turns:
            turn.interrupt(tree.interruption)
        self.cancel()

    async def restore(self, *, closes_jobs_turn: bool = False) -> None:
        """Read the session from the ledger, and close any turn whose process has died.

        A job's turn is left open for its next worker, unless `closes_jobs_turn` is set.
        """
        if not all(task.done() for task in self._lease_queue):
            return
        task = asyncio.create_task(self._restore(closes_open_turn=closes_jobs_turn or not self._is_job))
        self._lease_queue = [task]
        await uninterrupted(task)

    async def replay(self, *, pauses: bool = True) -> None:
        """Show the front end the session's past. New events wait meanwhile, unless `pauses` is false."""
        tree = self.subagents.tree
        listener = self.frontend.listener
        running_subagents = dict(tree.last_shown_seqs)
        tree.held_events = []

        with self.journal.pause() if pauses else nullcontext():
            branch = list(self.journal.history.branch)
            async for event in replay_events(self.ledger, branch, self.id, running_subagents):
                listener.show(event)
        await listener.caught_up()
        if self.title:
            listener.show(TitleChanged(self.title))

    async def close(self) -> None:
        if cause := self.subagents.tree.interruption:  # A subagent's session learns of a shutdown here.
            self.interrupt(cause)
        self.cancel()
        await asyncio.gather(*(turn.result() for turn in self._turns))
        await self.subagents.close()
        await self.features.close()
        await self.models.close()
        await self.toolbox.close()

    @property
    def _is_job(self) -> bool:
        return self.frontend.job_attempt is not None

    def _has_unfinished_turn(self) -> bool:
        return not all(turn.task.done() for turn in self._turns)

    def _submit_option_command(self, prompt: Prompt) -> Submission:
        if not self._has_unfinished_turn():
            return self.run(prompt)

        previous = self._last_option_command

        async def answer() -> TurnResult:
            if previous:
                await previous.result()
            text = await self._option_commands.answer_during_turn(*split_command(prompt.parts))
            return TurnResult("end_turn", entries=[Said(text=text)])

        submission = Submission(answer())
        self._lease_queue.append(submission.task)
        return submission

    async def _restore(self, *, closes_open_turn: bool) -> None:
        await self.journal.catch_up()
        self._runtime.note_past_commands()
        if not closes_open_turn:
            return
        claim = await self.journal.queue.claim(None)
        if isinstance(claim, Lease):
            async with holding_lease(claim, self.journal, self.settings.limits.lease_s):
                await recover_after_crash(self.journal, claim, self.toolbox)

    # The rest of the class makes the session's parts, and gives each what it needs. Where two parts need each
    # other, the earlier gets a lambda, which must not be called before the constructor has finished.

    def _create_state(self, record: SessionRecord, loaded: LoadedSettings, parent: "Session | None") -> None:
        dependencies = self._dependencies
        self._title = SessionTitle(record.title, dependencies.ledger, self.journal)
        self._notices = Notices(self.journal)
        self._options = SessionOptions(record.options, dependencies.ledger, self.journal)
        self._settings: SettingsReloader = SettingsReloader(
            loaded,
            dependencies.load_settings,
            dependencies.sandboxed_commands,
            self.notify,
            parent._settings if parent else None,
        )
        self._runtime = RuntimePartsHolder(self._create_runtime_parts, self.journal.history)
        self._secret_screen: SecretScreen = SecretScreen(
            self.journal.history,
            dependencies.home,
            dependencies.environ,
            dependencies.detector,
            get_toolbox=lambda: self.toolbox,
            get_settings=lambda: self.settings,
            notify=self.notify,
            parent=parent._secret_screen if parent else None,
        )
        self.journal.mask_entry = self._secret_screen.screen
        self.subagents: SubagentManager = SubagentManager(
            dependencies.ledger,
            self.journal,
            self.frontend,
            self._parent_link,
            self.settings.limits.subagents,
            get_parent=lambda: ParentState(self.options, self.settings, self.toolbox, self.models),
            make_session=self._create_child,
        )
        self._cost_guard: CostGuard = CostGuard(
            self.journal, self.frontend.approver, self._has_budget, parent._cost_guard if parent else None
        )

    def _create_features(self, parent: "Session | None") -> None:
        self._context = SessionFeatureContext(
            self.id,
            self.frontend,
            self.journal,
            self._secret_screen,
            self._options,
            self._settings,
            self._runtime,
            self._notices,
            lambda: self.subagents.budget,
            lambda: self.commands.announce_if_changed(),
        )
        if parent:
            features = [feature.for_subagent(self._context) for feature in parent.features]
        else:
            features = list(self._dependencies.make_features(self._context))
        self.features: FeatureSet = FeatureSet(self._context, features)
        self.commands: SlashCommands = SlashCommands(self.features, self.journal, self._command_context)
        self.tool_selector: ToolSelector = ToolSelector(
            self._context, self.features, parent.tool_selector if parent else None
        )
        subagent_role = self._parent_link.role if self._parent_link else None
        self._roles = RoleSelector(self._context, self._dependencies.roles, subagent_role)
        self._option_commands = OptionCommands(
            self._options, self._dependencies.catalogue, self.journal, lambda: self.settings
        )

    def _create_turn_runner(self) -> None:
        is_subagent = self._parent_link is not None
        refresher = Refresher(
            options=self._options,
            settings=self._settings,
            runtime=self._runtime,
            features=self.features,
            roles=self._roles,
            tool_selector=self.tool_selector,
            is_subagent=is_subagent,
        )
        self._prompt_resolver = PromptResolver(
            journal=self.journal,
            refresher=refresher,
            commands=self.commands,
            features=self.features,
            cost_guard=self._cost_guard,
            transcribe=partial(self._dependencies.transcribe, self._context),
            is_subagent=is_subagent,
        )
        self._model_turn = ModelTurn(
            journal=self.journal,
            frontend=self.frontend,
            options=self._options,
            settings=self._settings,
            runtime=self._runtime,
            features=self.features,
            roles=self._roles,
            tool_selector=self.tool_selector,
            subagents=self.subagents,
            refresher=refresher,
            is_subagent=is_subagent,
        )
        trust = ProjectTrust(
            journal=self.journal,
            approver=self.frontend.approver,
            options=self._options,
            settings=self._settings,
            runtime=self._runtime,
            refresher=refresher,
            notices=self._notices,
        )
        self._turn_runner = TurnRunner(
            journal=self.journal,
            options=self._options,
            runtime=self._runtime,
            notices=self._notices,
            title=self._title,
            trust=trust,
            commands=self.commands,
            model_turn=self._model_turn,
            subagents=self.subagents,
            features=self.features,
            is_job=self._is_job,
        )

    def _create_runtime_parts(self) -> RuntimeParts:
        link = self._parent_link
        gate_context = self._create_gate_context()
        self.tool_selector.core_tools = self._core_tools(gate_context.project.folder)
        toolbox = Toolbox(
            gate_context,
            self.frontend.buffers,
            mode=self._options.mode_in_force,
            journal=self.journal,
            masker=self._secret_screen.masker,
            parent=link.parent_toolbox if link else None,
        )
        models = SessionModels(
            self._dependencies.catalogue,
            self.settings,
            self.journal,
            Path(self.options.cwd),
            self._cost_guard,
            self._secret_screen.mask_request,
            link.parent_models if link else None,
        )
        compactor = Compactor(self.journal, models, toolbox.documents.forget_seen, self.features.summarise)
        guidance = Guidance(self.journal, models, toolbox, self.tool_selector)
        model_retry = ModelRetry(self.journal, models, compactor, ImageFitter(self.journal, models), guidance)
        return RuntimeParts(toolbox, models, compactor, model_retry)

    def _create_gate_context(self) -> GateContext:
        link = self._parent_link
        workspaces = self._dependencies.workspaces
        if link is None:
            return workspaces.gate_context(self.options, self.settings, self.id)
        if link.worktree:
            return workspaces.gate_context_in(link.worktree, self.options, link.parent_toolbox.gate_context)
        return link.parent_toolbox.gate_context

    def _core_tools(self, project_folder: str) -> list[Tool[Any]]:
        """The tools that come from no feature, in the order in which the model is given them."""
        link = self._parent_link
        read_file = with_archive(READ_FILE, self.journal.history)
        tools = [read_file if tool is READ_FILE else tool for tool in WORKSPACE_TOOLS]
        tools.append(plan_tool(self.journal))

        if link is None:
            if not self._is_job:
                tools.append(question_tool(self.journal, self.frontend.approver))
            tools.append(
                leave_plan_tool(
                    lambda: self.options.mode, lambda mode: self._options.save_and_announce(mode=mode)
                )
            )
        tools.append(search_sessions_tool(self.ledger, self.id, project_folder))

        depth = link.depth if link else 0
        if depth < self.settings.limits.subagent_depth:
            tools.append(
                delegate_tool(self.subagents, self._roles.library, lambda: self._model_turn.call_runner)
            )
        return tools

    def _command_context(self) -> CommandContext:
        return CommandContext(
            journal=self.journal,
            approver=self.frontend.approver,
            options=self._options,
            option_commands=self._option_commands,
            toolbox=self.toolbox,
            tool_selector=self.tool_selector,
            compactor=self._runtime.parts.compactor,
            subagents=self.subagents,
            load_roles=self._roles.library,
            all_commands=self.commands.all(),
        )

    def _create_child(self, record: SessionRecord, link: ParentLink) -> "Session":
        return Session(record, LoadedSettings(self.settings), link.frontend(), self._dependencies, self, link)

    def _has_budget(self) -> bool:
        """Whether anything limits the money that the session may spend."""
        limits = self.settings.limits
        if limits.turn_usd is not None or limits.session_usd is not None:
            return True
        return self.subagents.budget.has_shared_cap()
