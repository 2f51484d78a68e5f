"""The update_plan tool."""

from typing import Literal

from agent.journal import Journal
from sessions.entries import Planned, PlanStep
from tools.contract import Action, Card, Context, Outcome, Parameters, Tool


class Step(Parameters):
    text: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class UpdatePlan(Parameters):
    steps: list[Step]


def plan_tool(journal: Journal) -> Tool[UpdatePlan]:
    async def prepare(call: UpdatePlan, context: Context) -> Action:
        async def run() -> Outcome:
            await journal.record(Planned(steps=tuple(map(PlanStep.model_validate, call.steps))))
            done = sum(step.status == "completed" for step in call.steps)
            return Outcome(f"The plan is shown: {done} of {len(call.steps)} steps completed.", display="")

        return Action(Card("Update the plan", "think"), (), run)

    return Tool(
        "update_plan",
        "Show the user your plan for a task of several steps, and update it as you go. "
        "Send every step each time.",
        UpdatePlan,
        prepare,
    )
