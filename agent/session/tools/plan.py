"""The update_plan and leave_plan_mode tools."""

from collections.abc import Awaitable, Callable
from typing import Literal

from agent.transcript.journal import Journal
from sessions.ledger.entries import Planned
from sessions.ledger.values import Mode, PlanStep
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext
from tools.policy.effects import LeavePlanMode


class UpdatePlanStep(Parameters):
    text: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class UpdatePlan(Parameters):
    steps: list[UpdatePlanStep]


def plan_tool(journal: Journal) -> Tool[UpdatePlan]:
    async def prepare(call: UpdatePlan, context: ToolContext) -> ToolAction:
        async def run() -> ToolOutcome:
            await journal.record(Planned(steps=tuple(map(PlanStep.model_validate, call.steps))))
            done = sum(step.status == "completed" for step in call.steps)
            return ToolOutcome(f"The plan is shown: {done} of {len(call.steps)} steps completed.", display="")

        return ToolAction(ToolCard("Update the plan", "think"), (), run)

    return Tool(
        "update_plan",
        "Show the user your plan for a task of several steps, and update it as you go. "
        "Send every step each time.",
        UpdatePlan,
        prepare,
    )


class LeavePlan(Parameters):
    plan: str


def leave_plan_tool(mode: Callable[[], Mode], set_mode: Callable[[Mode], Awaitable[None]]) -> Tool[LeavePlan]:
    async def prepare(call: LeavePlan, context: ToolContext) -> ToolAction:
        if mode() != "plan":
            raise ToolError("The mode is not plan, so just go on.")

        async def run() -> ToolOutcome:
            if mode() == "plan":  # The user may have chosen another mode meanwhile.
                await set_mode("auto" if context.clearance.is_always_allowed else "ask")
            return ToolOutcome(
                f"The user agreed. The mode is now {mode()}.", display=f"The mode is now {mode()}."
            )

        return ToolAction(ToolCard("Leave plan mode", "switch_mode", code=call.plan), (LeavePlanMode(),), run)

    return Tool(
        "leave_plan_mode", "In plan mode only: ask the user to approve your plan.", LeavePlan, prepare
    )
