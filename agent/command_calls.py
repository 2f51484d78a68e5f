"""Describes a command that is about to run, for its checkpoint."""

import asyncio
from pathlib import Path

from agent.toolbox import Toolbox
from tools.checkpoints.command_call import CommandCall
from tools.policy.effects import Execute
from tools.policy.running import assess_command
from tools.workspace import Confinement


async def describe_command(
    call_id: str, effect: Execute, confinement: Confinement | None, toolbox: Toolbox
) -> CommandCall:
    workspace = toolbox.workspace
    named: list[Path] = []
    if workspace.is_local and not await workspace.watches_writes(effect.command, confinement):
        gate = await toolbox.judging.with_shell(toolbox.gate())
        named = (await asyncio.to_thread(assess_command, effect, gate)).written
    return CommandCall(call_id, effect.code or effect.command, confinement, tuple(named))
