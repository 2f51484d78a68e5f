"""The agent loop: ask the model, run the calls that it makes, and go on until it makes none."""

from typing import Protocol

from sessions.ledger.entries import Reply
from sessions.ledger.values import StopReason, ToolCall


class Steps(Protocol):
    """Each step stores what it did before it returns. Cancelling the task cancels the turn."""

    async def reason_to_stop(self) -> StopReason | None:
        """A budget that is spent, or a model that goes round in circles."""

    async def brief(self) -> None:
        """Add to the conversation whatever the model should hear before its next reply."""

    async def reply(self) -> Reply: ...

    async def act(self, calls: tuple[ToolCall, ...]) -> bool:
        """Run `calls`, and say whether the turn goes on."""

    async def nudge(self, reply: Reply) -> bool:
        """If `reply` should not be the last, tell the model why. Says whether the turn goes on."""


async def run_loop(steps: Steps, unfinished: Reply | None = None) -> StopReason:
    """`unfinished` is a reply that another process had begun to act on."""
    reason = await _follow(steps, unfinished) if unfinished else None
    while not (reason := reason or await steps.reason_to_stop()):
        await steps.brief()
        reason = await _follow(steps, await steps.reply())
    return reason


async def _follow(steps: Steps, reply: Reply) -> StopReason | None:
    if reply.finish == "length":
        return "max_tokens"
    if reply.finish == "refusal":
        return "refusal"
    return None if await (steps.act(reply.calls) if reply.calls else steps.nudge(reply)) else "end_turn"
