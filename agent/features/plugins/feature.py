"""Joins plugins' tools, slash commands, hooks and context engine to a session."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent.base.errors import AgentError, BadRequestError, BlockedError
from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.base.plugin_calls import call_for_text, describe_plugin_error
from agent.commands.builtin import COMMANDS
from agent.config.tables.plugins import HookName
from agent.features.plugins.api import Block, Caller, CommandEntry, Event, ToolEntry
from agent.features.plugins.hooks import hooks_for, run_hooks, unknown_names
from agent.features.plugins.loader import HELD_BACK, LoadedPlugin
from agent.features.plugins.registry import PluginRegistry
from agent.runtime.feature import Feature, FeatureContext, Toolset
from agent.runtime.plugin_interfaces.context_engine import Excerpt
from agent.runtime.slash_command import Command, Expansion
from agent.runtime.toolbox.workspace_factory import WorkspaceFactory
from agent.transcript.events import Notice
from sessions.ledger.entries import Delegated, Note, Prompt, Reply
from sessions.ledger.values import StopReason, ToolCall
from tools.checkpoints.commands.command_call import CommandCall, paths_among
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import Execute, UseExternal, Write

_FOR_SUBAGENTS = ("before_model", "after_model", "before_tool", "after_tool")
_MOST_CARRIED = 5  # of one plugin's tools


class PluginsFeature(Feature):
    def __init__(
        self,
        session: FeatureContext,
        registry: PluginRegistry,
        workspaces: WorkspaceFactory,
        root: "PluginsFeature | None" = None,
    ) -> None:
        super().__init__(session)
        self._registry = registry
        self._workspaces = workspaces
        self._root = root or self
        self.registered: list[LoadedPlugin] = []
        self._toolsets: list[Toolset] = []
        self._unknown: list[str] = []  # names of tools
        self._has_started = False
        self._said: list[str] = []  # by hooks, for the model
        self._ending: asyncio.Task[None] | None = None

    def for_subagent(self, session: FeatureContext) -> Feature:
        return PluginsFeature(session, self._registry, self._workspaces, self._root)

    async def load(self) -> Sequence[Path]:
        session, before = self.session, self.registered
        if self._root is not self:
            return ()
        self.registered = await self._registry.load(session.settings, session.is_trusted, session.options.cwd)
        if self.registered != before:
            self._toolsets = [_toolset(plugin) for plugin in self.registered if plugin.additions.tools]
        for plugin in self.registered:
            if plugin not in before and plugin.problem:
                detail = f"{plugin.origin}: {plugin.problem}"
                session.notify(Notice("warning", f"The plugin {plugin.name} is skipped", detail))
        told, self._unknown = self._unknown, unknown_names(session, self.registered)
        if names := [name[:100] for name in self._unknown if name not in told]:
            detail = f"A hook or the table [tools] names {', '.join(names[:20])}. /tools lists what there is."
            session.notify(Notice("warning", "There is no such tool", detail))
        return ()

    def toolsets(self) -> Sequence[Toolset]:
        return self._root._toolsets

    def commands(self) -> Sequence[Command]:
        own = [
            self._command(name, entry)
            for plugin in self.registered
            for name, entry in plugin.additions.commands.items()
        ]
        return [Command("plugins", "List the plugins", run=self._list), *own] if self.registered else []

    async def summarise(self, excerpt: Excerpt) -> str:
        """By the context engine of the settings. Nothing, if there is none or it gives nothing."""
        if not (name := self.session.settings.context_engine):
            return ""
        engines = {
            k: v for plugin in self._root.registered for k, v in plugin.additions.context_engines.items()
        }
        try:
            if name not in engines:
                raise LookupError("no plugin adds it")
            async with asyncio.timeout(self.session.settings.limits.model_first_token_s):
                return (await call_for_text(engines[name], excerpt)).strip()
        except Exception as error:  # noqa: BLE001 - the model summarises instead
            self.session.notify(
                Notice("warning", f"The context engine {name} gave no summary", describe_plugin_error(error))
            )
            return ""

    async def turn_began(self, prompt: Prompt) -> None:
        if self._ending:
            await asyncio.wait([self._ending])
        await self._take_up_held()
        if not self._has_started:
            self._has_started = True
            self._said.append(await self._run("session_start"))
        history = self.session.journal.history
        is_taken_up = any(isinstance(stored.entry, Reply | Delegated) for stored in history.open_turn())
        if not is_taken_up:
            self._said.append(await self._run_or_fail("turn_start", prompt=prompt.text()))

    async def notes_for_model(self) -> Sequence[Note]:
        await self._take_up_held()
        self._said.append(await self._run_or_fail("before_model", model=self.session.options.model))
        said, self._said = self._said, []
        return [Note(text=f"From the user's hook:\n{text}") for text in said if text]

    async def after_reply(self, reply: Reply) -> None:
        self._said.append(await self._run("after_model", model=reply.model, reply=reply.text))

    async def reason_to_block(self, call: ToolCall, action: ToolAction) -> str:
        try:
            self._said.append(await self._run("before_tool", call))
        except Block as block:
            return str(block)
        return ""

    async def after_call(
        self, call: ToolCall, action: ToolAction, outcome: ToolOutcome, context: ToolContext
    ) -> ToolOutcome:
        if not hooks_for(self.session, self._workspaces, self._root.registered, "after_tool", call.name):
            return outcome
        # What a formatter makes of an edit is part of that edit, for undo.
        changes = any(isinstance(effect, Write | Execute) for effect in action.effects)
        written = tuple(effect.path for effect in action.effects if isinstance(effect, Write))
        hooks = CommandCall(call.id, named=written)
        async with context.checkpoints.around_command(hooks) if changes else nullcontext():
            with context.documents.command_running():
                said = await self._run("after_tool", call, result=outcome.text, ok=outcome.ok)
        return replace(outcome, text=f"{outcome.text}\n[From the user's hook: {said}]") if said else outcome

    def turn_ended(self, reason: StopReason) -> None:
        async def tell(earlier: asyncio.Task[None] | None) -> None:
            await asyncio.gather(*[earlier] if earlier else [])
            await self._run("turn_end", stop_reason=reason)

        if self._has_started and hooks_for(self.session, self._workspaces, self._root.registered, "turn_end"):
            self._ending = asyncio.create_task(tell(self._ending))

    async def close(self) -> None:
        if self._ending:
            await self._ending
        if self._has_started:
            await self._run("session_end")

    async def _take_up_held(self) -> None:
        if self._registry.accepts_new_plugins and any(p.problem == HELD_BACK for p in self.registered):
            await self.load()
            self.session.announce_commands()

    async def _run(self, on: HookName, call: ToolCall | None = None, **facts: Any) -> str:
        session, is_subagent = self.session, self._root is not self
        hooks = hooks_for(session, self._workspaces, self._root.registered, on, call.name if call else "")
        if not hooks or (is_subagent and on not in _FOR_SUBAGENTS):
            return ""
        if call:
            facts |= {"tool": call.name, "arguments": _arguments_of(call)}
        event = Event(name=on, session=session.id, cwd=session.options.cwd, is_subagent=is_subagent, **facts)
        return await run_hooks(hooks, event, session, call.id if call else "")

    async def _run_or_fail(self, on: HookName, **facts: Any) -> str:
        try:
            return await self._run(on, **facts)
        except Block as block:
            raise (BlockedError if on == "turn_start" else AgentError)(str(block)) from block

    def _command(self, name: str, entry: CommandEntry) -> Command:
        async def text(argument: str) -> str:
            try:
                return await call_for_text(entry.function, argument)
            except Exception as error:
                raise BadRequestError(
                    f"The plugin's command failed: {escape_markdown(describe_plugin_error(error))}."
                ) from error

        async def run(argument: str) -> str:
            return await text(argument) or "Done."

        async def expand(argument: str) -> Expansion:
            return Expansion(await text(argument))

        command = Command(name, entry.description.partition("\n")[0], entry.hint)
        return replace(command, expand=expand) if entry.is_prompt else replace(command, run=run)

    async def _list(self, argument: str) -> str:
        return bullet_list("Plugins:", list(map(_describe, self.registered)), max_items=200)


def _describe(plugin: LoadedPlugin) -> str:
    added = {**vars(plugin.additions), "hooks": [name for name, *_ in plugin.additions.hooks]}
    added["commands"] = [name + " (taken)" * (name in COMMANDS) for name in added["commands"]]
    parts = [
        f"{kind.replace('_', ' ')} {', '.join(map(inline_code, names))}"
        for kind, names in added.items()
        if names
    ]
    state = (
        f"skipped, {escape_markdown(plugin.problem)}"
        if plugin.problem
        else "; ".join(parts) or "off, or adds nothing"
    )
    return f"{inline_code(plugin.name)} from {inline_code(plugin.origin)}: {state}"


def _arguments_of(call: ToolCall) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments), dict):
            return arguments
    return {}


def _toolset(plugin: LoadedPlugin) -> Toolset:
    tools = [
        Tool(name, entry.description, entry.parameters, partial(_prepare, plugin.name, name, entry))
        for name, entry in plugin.additions.tools.items()
    ]
    about = f"a plugin's {', '.join(plugin.additions.tools)}"[:300]
    return Toolset(plugin.name, about, tools, is_on_demand=len(tools) > _MOST_CARRIED)


async def _prepare(
    plugin: str, name: str, entry: ToolEntry, call: Parameters, context: ToolContext
) -> ToolAction:
    caller = Caller(str(context.workspace.folders.cwd), context.call_tool)
    arguments = (call, caller) if entry.takes_caller else () if entry.parameters is Parameters else (call,)

    async def run() -> ToolOutcome:
        named = paths_among(call.model_dump().values(), context.workspace.folders.cwd)
        command = CommandCall(context.call_id, named=named)
        async with nullcontext() if entry.only_reads else context.checkpoints.around_command(command):
            with context.documents.command_running():
                return ToolOutcome(await call_for_text(entry.function, *arguments) or "Done.")

    reach = UseExternal(name, f"Runs code of the plugin {plugin}, with your rights.", entry.only_reads)
    return ToolAction(ToolCard(name, "other", code=call.model_dump_json(indent=2)), (reach,), run)
