"""Decides whether a model's tool calls are guided, and prepares its next step if they are."""

from collections.abc import Sequence
from pathlib import Path

from agent.base.errors import ModelError
from agent.models.interface import Model
from agent.models.scripted import is_scripted
from agent.models.session_models import SessionModels
from agent.runtime.guided.errors import RepeatedCallError, SchemaRefusedError
from agent.runtime.guided.model_criteria import is_small_model, keeps_failing
from agent.runtime.guided.tools import offered_tools
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.events import Notice
from agent.transcript.journal import Journal
from agent.transcript.messages import ModelRequest
from sessions.ledger.entries import Prompt
from sessions.ledger.values import ToolSpec

_MAX_FILES_IN_PROMPT = 40
_CONSTRAINING_WIRES = ("chat", "ollama")  # These wire formats can send a schema for the reply.


class Guidance:
    """Wraps a small or failing model so that its server holds each reply to a schema of sensible calls."""

    def __init__(
        self, journal: Journal, models: SessionModels, toolbox: Toolbox, tool_selector: ToolSelector
    ) -> None:
        self._journal = journal
        self._models = models
        self._toolbox = toolbox
        self._tool_selector = tool_selector
        self._announced_models: set[str] = set()  # The user was told that these models are guided.
        self._models_without_schemas: set[str] = set()  # The servers of these models have refused a schema.
        self._file_names: list[str] | None = None

        # These count what has gone wrong in the current step.
        self._unreadable_calls = 0
        self._repeated_tools: set[str] = set()

    def begin_step(self) -> None:
        """Forget the errors of the last step. Call this before the first attempt at each reply."""
        self._unreadable_calls = 0
        self._repeated_tools = set()

    def learn_from(self, model: Model, error: ModelError) -> bool:
        """Note a failed attempt. Returns whether the next request will differ, and so can go at once."""
        if isinstance(error, RepeatedCallError):
            is_new = error.tool_name not in self._repeated_tools
            self._repeated_tools.add(error.tool_name)
            return is_new
        if isinstance(error, SchemaRefusedError):
            self._models_without_schemas.add(model.name)
            self._warn_cannot_guide(model, f"Its server takes no schema: {error}")
            return True
        if error.failure == "bad_tool_call":
            self._unreadable_calls += 1
        return False

    async def apply(self, model: Model, request: ModelRequest) -> Model:
        """Return the model to send `request` to: `model` itself, or a wrapper that guides it."""
        reason = await self._reason_to_guide(model) if request.tools else None
        if reason is None:
            return model
        return await self._guided(model, request, reason)

    async def _guided(self, model: Model, request: ModelRequest, reason: str) -> Model:
        """Wrap `model` for one step. Few models are guided, so start-up does not import these parts."""
        from agent.runtime.guided.model import GuidedModel
        from agent.runtime.guided.past_calls import calls_made
        from agent.runtime.guided.paths import project_files
        from agent.runtime.guided.prompt import as_steps, system_prompt
        from agent.runtime.guided.reminder import task_reminder
        from agent.runtime.guided.step_options import find_step_options

        tools = offered_tools(request.tools, self._tool_selector, self._toolbox.gate().mode)
        self._announce(model, reason, tools)

        history = self._journal.history
        files = await project_files(self._toolbox.workspace)
        past_calls = calls_made(stored.entry for stored in history.open_turn())
        options = await find_step_options(tools, files, request.messages, past_calls, self._toolbox)

        setup = history.conversation.setup
        assert setup is not None
        system = system_prompt(setup, options.tools, self._file_names_for_prompt(files))
        task = _task_text(history.in_turn(Prompt))
        note = task_reminder(task, past_calls, options.unread) if past_calls and task else ""
        messages = as_steps(request.messages, note)

        # A schema cannot rule out one free text, so a repeated tool is left out of this step.
        return GuidedModel(model, system, messages, options.without(self._repeated_tools))

    def _warn_cannot_guide(self, model: Model, why: str) -> None:
        self._models.warn_once(f"The tool calls of {model.name} cannot be guided, so they are plain", why)

    def _announce(self, model: Model, reason: str, tools: Sequence[ToolSpec]) -> None:
        """Tell the user, once for each model, that it is guided and why."""
        if model.name in self._announced_models:
            return
        self._announced_models.add(model.name)
        names = ", ".join(tool.name for tool in tools) or "no tools"
        detail = f'{reason} It has {names}. Set tool_calling = "plain" to give it every tool.'
        self._journal.emit(Notice("info", f"Guiding the tool calls of {model.name}", detail))

    def _file_names_for_prompt(self, files: Sequence[Path]) -> list[str]:
        """The files in subfolders, if they are few. The list stays as it was, so the server's cache holds."""
        if self._file_names is None:
            folders = self._toolbox.workspace.folders
            nested = [path for path in files if path.parent != folders.cwd]
            if len(nested) > _MAX_FILES_IN_PROMPT:
                nested = []
            self._file_names = [
                folders.display_name(path)
                for path in nested
                if self._toolbox.documents.may_read_unasked(path)
            ]
        return self._file_names

    async def _reason_to_guide(self, model: Model) -> str | None:
        """A sentence for the user on why this model's calls are guided, or None if they are not."""
        setting = self._models.settings.tool_calling
        if setting == "plain" or is_scripted(model.name) or model.name in self._models_without_schemas:
            return None

        takes_schemas = model.provider.wire in _CONSTRAINING_WIRES
        if setting == "guided":
            if not takes_schemas:
                self._warn_cannot_guide(model, "That needs Ollama, or a server that speaks Chat Completions.")
                return None
            return "The settings ask for it."
        if not takes_schemas or (model.provider.is_hosted and not model.provider.local):
            return None

        facts = await self._models.fetch_facts(model)
        can_constrain = model.provider.local if facts.constrains_output is None else facts.constrains_output
        if not can_constrain:
            return None
        if facts.takes_tools is False:
            return "Its server offers it no tools."
        if is_small_model(model.name, facts):
            return "It is a small model."
        entries = self._journal.history.conversation.entries
        if keeps_failing(entries, model.name, self._unreadable_calls):
            return "It keeps failing to call tools."
        return None


def _task_text(prompts: Sequence[Prompt]) -> str:
    """The request that began the turn, and whatever the user has added while it ran."""
    return "\n".join(prompt.expansion or prompt.text() for prompt in prompts if not prompt.local)
