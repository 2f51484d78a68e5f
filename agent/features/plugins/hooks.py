"""Runs hooks: plugins' functions, and the commands of the settings."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal

from agent.base.plugin_calls import call_for_text, describe_plugin_error
from agent.config.tables.plugins import CommandHook, HookName
from agent.config.toolsets import (
    BUILT_IN_TOOLSETS,
    RESERVED_TOOL_NAMES,
    expand_toolsets,
    matches_tool_patterns,
)
from agent.features.plugins.api import Block, Event
from agent.features.plugins.loader import LoadedPlugin
from agent.runtime.feature import FeatureContext
from agent.runtime.toolbox.workspace_factory import WorkspaceFactory
from agent.transcript.events import Notice
from sessions.ledger.entries import Hooked
from tools.workspace.interface import Input

log = logging.getLogger(__name__)

_BLOCKS = 2  # a command's exit code
_MOST_BYTES = 10_000
_AFTER_THE_TURN = ("turn_end", "session_end")  # whose receipt is sealed by then
_CAN_BLOCK = ("turn_start", "before_model", "before_tool")


@dataclass(frozen=True)
class _Ready:
    name: str
    label: str
    run: Callable[[Event], Awaitable[str]]
    timeout_s: float


def hooks_for(
    session: FeatureContext,
    workspaces: WorkspaceFactory,
    plugins: Sequence[LoadedPlugin],
    on: HookName,
    tool: str = "",
) -> list[_Ready]:
    def is_for(tools: Sequence[str] | None) -> bool:
        return (
            not tool
            or tools is None
            or matches_tool_patterns(tool, expand_toolsets(tools, _toolsets(session, plugins)))
        )

    def each() -> Iterator[_Ready]:
        for plugin in plugins:
            for name, tools, function in plugin.additions.hooks:
                if name == on and is_for(tools):
                    label = f"The hook {on} of the plugin {plugin.name}"
                    yield _Ready(
                        plugin.name, label, partial(call_for_text, function), session.settings.limits.plugin_s
                    )
        for hook in session.settings.hooks:
            if hook.on == on and is_for(hook.tools):
                label = f"The hook `{hook.command[:100]}`"
                yield _Ready(hook.command, label, partial(_run, session, workspaces, hook), hook.timeout_s)

    return list(each())


def unknown_names(session: FeatureContext, plugins: Sequence[LoadedPlugin]) -> list[str]:
    """That hooks and switches name. A slip there would leave a guard idle, or a tool on."""
    settings, toolsets = session.settings, _toolsets(session, plugins)
    lists = [settings.tools.on, settings.tools.off, *(hook.tools for hook in settings.hooks)]
    lists += [tools for plugin in plugins for _, tools, _ in plugin.additions.hooks]
    known = [*RESERVED_TOOL_NAMES, *(name.lower() for plugin in plugins for name in plugin.additions.tools)]
    return [
        pattern
        for pattern in expand_toolsets((name for names in lists for name in names or ()), toolsets)
        if not (pattern in known or pattern.startswith("mcp__") or "*" in pattern)
    ]


def _toolsets(session: FeatureContext, plugins: Sequence[LoadedPlugin]) -> dict[str, Sequence[str]]:
    own = {plugin.name: list(plugin.additions.tools) for plugin in plugins if not plugin.problem}
    return {**own, **BUILT_IN_TOOLSETS, **session.settings.toolsets}


async def run_hooks(hooks: Sequence[_Ready], event: Event, session: FeatureContext, call_id: str) -> str:
    """What they say to the model. Raises Block. One that could have blocked does so by failing, too."""
    said = []
    for hook in hooks:
        outcome, text = await _outcome_of(hook, event)
        if event.name not in _AFTER_THE_TURN:
            await session.journal.record(
                Hooked(on=event.name, hook=hook.name, outcome=outcome, call_id=call_id)
            )
        if outcome == "failed":
            session.notify(Notice("warning", "A hook failed", f"{hook.label}: {text}"))
        if outcome != "passed" and event.name in _CAN_BLOCK:
            how = "failed, and so blocks this:" if outcome == "failed" else "blocked this."
            raise Block(f"{hook.label} {how} {text}".strip())
        said += [text] * (outcome != "failed")
    return "\n".join(filter(None, said))


async def _outcome_of(hook: _Ready, event: Event) -> tuple[Literal["passed", "blocked", "failed"], str]:
    try:
        async with asyncio.timeout(hook.timeout_s):
            return "passed", (await hook.run(deepcopy(event))).strip()[:_MOST_BYTES]
    except Block as block:
        return "blocked", str(block)[:_MOST_BYTES]
    except Exception as error:
        log.warning("%s failed", hook.label, exc_info=error)
        return "failed", describe_plugin_error(error)


async def _run(session: FeatureContext, workspaces: WorkspaceFactory, hook: CommandHook, event: Event) -> str:
    """On this machine whatever the backend, since the settings that name it are here."""
    output, feed = bytearray(), Input()
    feed.put_nowait(json.dumps(asdict(event)).encode() + b"\n")
    feed.put_nowait(None)

    async def collect(data: bytes) -> None:
        output[:] = (output + data)[-_MOST_BYTES:]

    workspace = workspaces.local_workspace(session.options, session.settings)
    try:
        code = (await workspace.run(hook.command, collect, None, feed=feed)).code
    finally:
        await workspace.close()
    text = output.decode(errors="replace").strip()
    if code == _BLOCKS:
        raise Block(text)
    if code:
        raise ChildProcessError(f"exit code {code}. {text[-400:]}".strip())
    return text
