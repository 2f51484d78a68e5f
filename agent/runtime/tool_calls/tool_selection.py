"""Which tools the model may call, and whose schemas it is given. The rest it loads with find_tools."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from agent.config.toolsets import BUILT_IN, FINDER, expand, is_among
from agent.runtime.feature import Feature, FeatureContext, PromptSection, Toolset
from agent.runtime.tool_calls.repair.calls import repair_call
from sessions.ledger.entries import Retooled
from sessions.ledger.values import ToolCall, ToolSpec
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext

_MOST_CARRIED = 120  # OpenAI takes 128
_MOST_LOADED_AT_ONCE, _WHOLE_TOOLSET = 5, 12
_MOST_LISTED = 60


class FindTools(Parameters):
    query: str = Field(pattern=r"\w", description="Names of toolsets or tools, or words for what you need")


class ToolSelector:
    """Keeps `toolbox.tools`. A request's list only grows, unless the user switches something off."""

    def __init__(
        self, session: FeatureContext, features: Iterable[Feature], parent: "ToolSelector | None"
    ) -> None:
        self.core_tools: Sequence[Tool[Any]] = ()
        self.allowed_by_role: Sequence[str] | None = (
            None  # patterns for the tools that the role is limited to
        )
        self.barred_by_role: Sequence[str] = ()  # by the role's mode
        self._session, self._features, self._parent = session, features, parent
        self._toolsets: list[Toolset] = []  # of the features, each with only the tools that may be called
        self._finder = Tool(
            FINDER,
            "Load more tools, from the toolsets that you were told of. Call them in your next reply.",
            FindTools,
            self._prepare_find,
        )
        self._switches: list[tuple[bool, Sequence[str]]] = []  # the latest first
        self._basis: tuple[object, ...] = ()
        self._carried: list[Tool[Any]] = []
        self._listed: object = None  # the conversation's list when it last matched `_basis`

    def feature_toolsets(self) -> list[Toolset]:
        return [toolset for feature in self._features for toolset in feature.toolsets()]

    def all_tool_names(self) -> list[str]:
        """The names of the tools, whether or not they may be called."""
        return [
            tool.name
            for tools in (self.core_tools, *(s.tools for s in self.feature_toolsets()))
            for tool in tools
        ]

    def describe_availability(self, name: str) -> str:
        if (tool := self._session.toolbox.tools.get(name)) is None:
            return "off" if self.user_switch(name) is False else "not in this role"
        listed = {*self._names(), *(spec.name for spec in self._session.journal.history.conversation.tools)}
        return (
            f"needs {tool.missing_requirement}"
            if tool.missing_requirement
            else "on"
            if name in listed
            else "on demand"
        )

    def named_toolsets(self) -> dict[str, Sequence[str]]:
        own = (each for each in self.feature_toolsets() if not each.name.startswith("mcp__"))
        theirs = {each.name.lower(): [tool.name for tool in each.tools] for each in own}
        return {**theirs, **BUILT_IN, **self._session.settings.toolsets}

    def user_switch(self, name: str) -> bool | None:
        """Whether the user has turned this tool on or off. The latest word counts."""
        return next((is_on for is_on, patterns in self._switches if is_among(name, patterns)), None)

    def allows(self, name: str) -> bool:
        is_inherited = name not in self.barred_by_role and (self._parent is None or self._parent.allows(name))
        return is_inherited and is_among(name, self.allowed_by_role) and self.user_switch(name) is not False

    def update(self) -> None:
        session, offered = self._session, self.feature_toolsets()
        basis = (
            self.core_tools,
            self.allowed_by_role,
            self.barred_by_role,
            offered,
            session.settings,
            session.options.tool_switches,
            session.toolbox,
        )
        if (self._parent and self._parent._basis, *basis) == self._basis:
            return
        self._basis = (self._parent and self._parent._basis, *basis)
        self._listed, named = None, self.named_toolsets()
        switches = [*session.settings.tools.switches(), *session.options.tool_switches]
        self._switches = [(word[0] == "+", expand([word[1:]], named)) for word in reversed(switches)]
        tools = {tool.name: tool for tool in self.core_tools if self.allows(tool.name)}
        self._carried, self._toolsets = list(tools.values()), []
        for toolset in offered:
            own = [tool for tool in toolset.tools if tool.name not in tools and self.allows(tool.name)]
            tools |= {tool.name: tool for tool in own}
            self._carried += [tool for tool in own if not toolset.is_on_demand or self._is_wanted(tool.name)]
            if own or (toolset.wait_for_tools and self._may_want(toolset)):
                self._toolsets.append(replace(toolset, tools=own))
        del self._carried[_MOST_CARRIED // 2 :]
        if self._unloaded():
            tools[FINDER] = self._finder
            self._carried.append(self._finder)
        session.toolbox.tools = tools

    def repair(self, call: ToolCall) -> ToolCall:
        """`call` under our own names and types, where its meaning is plain."""
        self.update()
        return repair_call(call, self._session.toolbox.tools, {FINDER, *self.all_tool_names()})

    async def tool(self, name: str) -> Tool[Any]:
        """A model that knows a tool's name need not load it first. Raises ToolError."""
        self.update()
        await self._await_arrival(lambda toolset: name.lower().startswith(f"{toolset.name.lower()}__"))
        if tool := self._session.toolbox.tools.get(name):
            if tool.missing_requirement:
                raise ToolError(
                    f"{name} cannot be used yet. Tell the user that it needs {tool.missing_requirement}"
                )
            return tool
        if self.user_switch(name) is False:
            raise ToolError(f"The user has switched {name} off. Do not reach the same end another way.")
        raise ToolError(f"There is no tool {name[:100]!r}. The tools are: {', '.join(self._names())}.")

    def section(self) -> PromptSection:
        lines = [
            f"- {each.name}: {each.description}"
            + " (still connecting; find_tools waits for it)" * bool(each.wait_for_tools)
            for each in self._unloaded()
        ]
        return PromptSection("toolsets", "\n".join(["Toolsets that find_tools loads:", *lines]) * bool(lines))

    async def first_specs(self) -> tuple[ToolSpec, ...]:
        return await asyncio.to_thread(lambda: tuple(map(_spec_of, self._carried)))

    async def offer(self, loaded: Sequence[Tool[Any]] = ()) -> None:
        """Record a new list for the requests to come, if the one that they have will not do."""
        journal, tools = self._session.journal, self._session.toolbox.tools
        if (known := journal.history.conversation.tools) is self._listed and not loaded:
            return
        specs = {spec.name: spec for spec in known if self.user_switch(spec.name) is not False}
        wanted = [*(tools[name] for name in specs if name in tools), *self._carried, *loaded]
        specs |= await asyncio.to_thread(lambda: {tool.name: _spec_of(tool) for tool in wanted})
        needed = {tool.name for tool in (*self._carried, *loaded)}
        for name in [name for name in specs if name not in needed][: max(len(specs) - _MOST_CARRIED, 0)]:
            del specs[name]
        if tuple(specs.values()) != known:
            await journal.record(Retooled(tools=tuple(specs.values())))
        self._listed = journal.history.conversation.tools

    def _names(self) -> list[str]:
        return [tool.name for tool in self._carried]

    def _is_wanted(self, name: str) -> bool:
        return bool(self.user_switch(name)) or (name.lower() in (self.allowed_by_role or ()))

    def _may_want(self, toolset: Toolset) -> bool:
        prefix = f"{toolset.name.lower()}__"
        return self.allows(f"{prefix}*") or any(
            pattern.startswith(prefix) for pattern in self.allowed_by_role or ()
        )

    def _unloaded(self) -> list[Toolset]:
        carried = set(self._names())
        return [
            s for s in self._toolsets if s.wait_for_tools or any(tool.name not in carried for tool in s.tools)
        ]

    async def _await_arrival(self, is_wanted: Callable[[Toolset], bool]) -> None:
        if waits := [
            each.wait_for_tools() for each in self._toolsets if each.wait_for_tools and is_wanted(each)
        ]:
            await asyncio.gather(*waits)
            self.update()

    async def _prepare_find(self, call: FindTools, context: ToolContext) -> ToolAction:
        async def run() -> ToolOutcome:
            asked = set(re.findall(r"[\w-]+", call.query.lower()))
            await self._await_arrival(lambda toolset: not asked.isdisjoint(_spellings(toolset.name)))
            if not (found := _search(call.query, self._toolsets)):
                await self._await_arrival(lambda _: True)
                found = _search(call.query, self._toolsets)
            if not found:
                return ToolOutcome(f"No tool fits. {self.section().text}".strip(), ok=False)
            count = len(found) if len(found) <= _WHOLE_TOOLSET else _MOST_LOADED_AT_ONCE
            usable = [tool for tool in found[:count] if not tool.missing_requirement]
            await self.offer(usable)
            lines = [f"Loaded: {', '.join(tool.name for tool in usable)}."] * bool(usable)
            lines += [
                f"{tool.name} needs {tool.missing_requirement}"
                for tool in found[:count]
                if tool.missing_requirement
            ]
            if others := [tool.name for tool in found[count:]]:
                more = f", and {len(others) - _MOST_LISTED} more" * (len(others) > _MOST_LISTED)
                lines.append(
                    f"These may fit too; ask for any by name: {', '.join(others[:_MOST_LISTED])}{more}."
                )
            lines += [
                f"{s.name} is still connecting. Ask for it by name."
                for s in self._toolsets
                if s.wait_for_tools
            ]
            return ToolOutcome("\n".join(lines))

        return ToolAction(ToolCard(f"Find tools for {call.query[:100]}", "search"), (), run)


def _spec_of(tool: Tool[Any]) -> ToolSpec:
    return ToolSpec(name=tool.name, description=tool.description, parameters=tool.schema())


def _spellings(toolset: str) -> set[str]:
    return {toolset.lower(), toolset.lower().removeprefix("mcp__")}


def _words(text: str) -> set[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {word.removesuffix("s") for word in words} - {
        "",
        "a",
        "an",
        "the",
        "to",
        "of",
        "for",
        "and",
        "mcp",
    }


def _search(query: str, toolsets: Sequence[Toolset]) -> list[Tool[Any]]:
    """Those that are named, or else the best matches first. A rare word counts for more."""
    asked = set(re.findall(r"[\w-]+", query.lower()))
    named = [toolset for toolset in toolsets if not asked.isdisjoint(_spellings(toolset.name))]
    asked -= {spelling for toolset in named for spelling in _spellings(toolset.name)}
    tools = [tool for toolset in toolsets for tool in toolset.tools]
    found = [tool for tool in tools if tool.name.lower() in asked]
    found += [tool for each in named if len(each.tools) <= _WHOLE_TOOLSET or not asked for tool in each.tools]
    if found:
        return list({tool.name: tool for tool in found}.values())
    wanted, tools = _words(query), [tool for toolset in named for tool in toolset.tools] or tools
    fits = [
        (wanted & _words(tool.name), wanted & _words(f"{tool.name} {tool.description}")) for tool in tools
    ]
    rarity = {word: 1 / max(sum(word in anywhere for _, anywhere in fits), 1) for word in wanted}
    scores = [sum(rarity[word] for word in (*in_name, *anywhere)) for in_name, anywhere in fits]
    best = sorted(range(len(tools)), key=lambda place: -scores[place])
    return [tools[place] for place in best if scores[place] and scores[place] >= max(scores) / 4]
