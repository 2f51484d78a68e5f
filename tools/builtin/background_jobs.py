"""The jobs tool."""

from typing import Literal

from pydantic import Field, PositiveFloat

from tools.base.errors import ToolError
from tools.builtin.run_command import effective_timeout
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import SendInput

_ANSWER_S = 0.5


class ManageJobs(Parameters):
    action: Literal["list", "read", "write", "wait", "stop"]
    id: int | None = None
    input: str = Field("", description="For write: text, with its newline. Empty ends the input")
    timeout_s: PositiveFloat | None = Field(None, description="For wait")


async def _prepare(call: ManageJobs, context: ToolContext) -> ToolAction:
    if call.action == "list":

        async def list_all() -> ToolOutcome:
            return ToolOutcome(
                "\n".join(job.describe() for job in context.background_commands.all) or "There are no jobs."
            )

        return ToolAction(ToolCard("List the background jobs", "other"), (), list_all)

    job = context.background_commands.find(call.id)

    async def run() -> ToolOutcome:
        if call.action == "stop" and job.ending is None:
            return await job.stop()
        if call.action == "write":
            if job.ending:
                raise ToolError(f"{job.describe()} takes no more input.")
            job.feed.put_nowait(call.input.encode() or None)
        return await job.wait_and_read(
            {"wait": effective_timeout(call.timeout_s, context), "write": _ANSWER_S}.get(call.action, 0)
        )

    verb = {"wait": "Wait for", "write": "Write to"}.get(call.action, call.action.capitalize())
    title = f"{verb} job {job.number}"
    if call.action != "write":
        return ToolAction(ToolCard(f"{title}: {job.command[:100]}", "other"), (), run)
    is_confined = job.confinement is not None and not job.confinement.network
    card = ToolCard(f"{title}: {job.command[:100]}", "other", code=call.input)
    return ToolAction(card, (SendInput(job.command, call.input, is_confined),), run)


JOBS = Tool(
    "jobs",
    "Manage background commands. read and wait give new output. You are told when one ends.",
    ManageJobs,
    _prepare,
)
