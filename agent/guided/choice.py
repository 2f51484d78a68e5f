"""Decides whether a model's tool calls are guided."""

import re
from collections import Counter
from collections.abc import Sequence

from agent import nudges
from agent.events import Notice
from agent.guided.model import GuidedModel, is_guided
from agent.guided.options import offered_tools, survey
from agent.guided.prompt import guided_request
from agent.journal import Journal
from agent.models.contract import Model, Request
from agent.models.facts import Facts
from agent.models.in_use import ModelsInUse
from agent.models.scripted import is_scripted
from agent.toolbox import Toolbox
from agent.tooling import Tooling
from sessions.entries import Entry, Note, Reply, Result, Started

_SMALL_MODEL_PARAMETERS = 7_000_000_000
_MISCALLS_BEFORE_GUIDING = 2
_CONSTRAINING_WIRES = ("chat", "ollama")
# As in `Llama-3.2-3B`, `qwen3:0.6b` and `SmolLM2-135M`. The A3B of `Qwen3-30B-A3B` is not its size.
_SIZE_IN_NAME = re.compile(r"(?i)(?<![a-z\d.])e?(\d+(?:\.\d+)?)b(?![a-z\d])|(?<![a-z\d.])(\d{3})m(?![a-z\d])")


class Guidance:
    def __init__(self, journal: Journal, models: ModelsInUse, toolbox: Toolbox, tooling: Tooling) -> None:
        self._journal = journal
        self._models = models
        self._toolbox = toolbox
        self._tooling = tooling
        self._refused_calls: Counter[str] = Counter()  # by each model's server, since its last reply
        self._announced: set[str] = set()

    def note_miscall(self, model: Model) -> None:
        """Its server could not read a call that it made."""
        self._refused_calls[model.name] += 1

    async def apply(self, model: Model, request: Request) -> tuple[Model, Request]:
        """The model and the request to use in place of these. Both are unchanged unless it is guided."""
        reason = await self._reason_to_guide(model) if request.tools else None
        if reason is None:
            return model, request

        conversation = self._journal.history.conversation
        assert conversation.setup is not None
        tools = offered_tools(request.tools, self._tooling, self._toolbox.gate().mode)
        if model.name not in self._announced:
            self._announced.add(model.name)
            names = ", ".join(tool.name for tool in tools) or "no tools"
            detail = f'{reason} It has {names}. Set tool_calling = "plain" to give it every tool.'
            self._journal.emit(Notice("info", f"Guiding the tool calls of {model.name}", detail))

        options = await survey(tools, request.messages, self._journal.history, self._toolbox)
        return GuidedModel(model, options), guided_request(request, conversation.setup, tools)

    async def _reason_to_guide(self, model: Model) -> str | None:
        setting = self._models.settings.tool_calling
        if setting == "plain" or is_scripted(model.name):
            return None
        has_schemas = model.provider.wire in _CONSTRAINING_WIRES
        if setting == "guided":
            if not has_schemas:
                detail = "That needs Ollama, or a server that speaks Chat Completions. Its calls are plain."
                self._models.warn_once(f"The tool calls of {model.name} cannot be guided", detail)
                return None
            return "The settings ask for it."
        if not has_schemas or (model.provider.is_hosted and not model.provider.local):
            return None

        facts = await self._models.ask_facts(model)
        can_constrain = model.provider.local if facts.constrains_output is None else facts.constrains_output
        if not can_constrain:
            return None
        if facts.takes_tools is False:
            return "Its server offers it no tools."
        if _is_small(model.name, facts):
            return "It is a small model."
        if self._keeps_failing(model):
            return "It keeps failing to call tools."
        return None

    def _keeps_failing(self, model: Model) -> bool:
        """Once this is so, it stays so until the conversation is cleared."""
        entries = self._journal.history.conversation.entries
        replies = (entry for entry in reversed(entries) if isinstance(entry, Reply) and not entry.is_cut)
        last = next((reply for reply in replies if reply.model == model.name), None)
        if last and is_guided(last):
            return True
        miscalls = miscalls_in_a_row(entries, model.name) + self._refused_calls[model.name]
        return miscalls >= _MISCALLS_BEFORE_GUIDING


def miscalls_in_a_row(entries: Sequence[Entry], model: str) -> int:
    """How many of the model's latest replies tried to call a tool, and got none to run."""
    count = 0
    has_failed = False
    for entry in reversed(entries):
        match entry:
            case Started():
                break
            case Result(status="failed") | Note(title=nudges.MISCALL_TITLE):
                has_failed = True
            case Reply() if entry.model != model:
                break
            case Reply() if has_failed:
                count += 1
                has_failed = False
    return count


def _is_small(name: str, facts: Facts) -> bool:
    count: float | None = facts.parameter_count
    if count is None and (match := _SIZE_IN_NAME.search(name.rpartition("/")[2])):
        billions, millions = match.groups()
        count = float(billions) * 1e9 if billions else float(millions) * 1e6
    return count is not None and count < _SMALL_MODEL_PARAMETERS
