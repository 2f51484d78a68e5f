"""The agent loop: ask the model, run the calls that it makes, and go on until it makes none."""

from typing import Protocol

from sessions.entries import Reply, StopReason, ToolCall


class Steps(Protocol):
    """Each step stores what it did before it returns. Cancelling the task cancels the turn."""

    async def brief(self) -> None:
        """Add to the conversation whatever the model should hear before its next reply."""

    async def reply(self) -> Reply: ...

    async def act(self, calls: tuple[ToolCall, ...]) -> bool:
        """Run `calls`, and say whether the turn goes on."""


async def run_loop(steps: Steps, most_model_calls: int) -> StopReason:
    for _ in range(most_model_calls):
        await steps.brief()
        reply = await steps.reply()
        if reply.finish == "length":
            return "max_tokens"
        if reply.finish == "refusal":
            return "refusal"
        if not reply.calls or not await steps.act(reply.calls):
            return "end_turn"
    return "max_turn_requests"
