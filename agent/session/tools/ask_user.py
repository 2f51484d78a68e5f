"""The ask_user tool."""

from pydantic import Field

from agent.transcript.frontend import Approver, Question
from agent.transcript.journal import Journal
from sessions.ledger.entries import Said
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext


class AskUser(Parameters):
    question: str = Field(min_length=1)
    options: list[str] = Field([], max_length=12, description="Answers to choose from")


def question_tool(journal: Journal, approver: Approver) -> Tool[AskUser]:
    async def prepare(call: AskUser, context: ToolContext) -> ToolAction:
        options = tuple(dict.fromkeys(option for option in call.options if option.strip()))

        async def run() -> ToolOutcome:
            answer = await approver.ask(Question(context.call_id, call.question, options))
            if answer is not None:
                return ToolOutcome(f"The user answered: {answer}", display=answer)
            lines = [call.question, "", *(f"- {option}" for option in options)]
            await journal.record(Said(text="\n".join(lines).strip()))
            return ToolOutcome(
                "The question was shown. The user's next message answers it.", display="", ends_turn=True
            )

        return ToolAction(ToolCard(call.question, "other"), (), run)

    return Tool(
        "ask_user",
        "Ask the user a question, only when you cannot find the answer yourself and a wrong guess "
        "would be costly.",
        AskUser,
        prepare,
    )
