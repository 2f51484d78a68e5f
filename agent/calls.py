"""The way of every tool call: validate, judge, ask, store the intent, run, store the result."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from agent.door import Approval, Approver
from agent.errors import EXPECTED
from agent.journal import Journal
from agent.toolbox import Toolbox
from sessions.entries import Announced, Answered, Asked, CallStatus, Card, Result, Started, ToolCall
from tools.cancellation import all_or_cancel
from tools.contract import Action, Context, Outcome
from tools.errors import CheckpointError, ToolError
from tools.policy.effects import Execute
from tools.policy.gate import Allow, Ask, Refuse
from tools.spill import as_displayed, bounded

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Cleared:
    """A call that the gate has let through."""

    action: Action
    context: Context
    allowed_by: str


class Calls:
    """Runs the calls of one turn."""

    def __init__(self, toolbox: Toolbox, journal: Journal, approver: Approver) -> None:
        self.touched: list[Path] = list(toolbox.workspace.folders.roots)
        self._toolbox = toolbox
        self._tools = toolbox.tools
        self._journal = journal
        self._approver = approver
        self._turn_goes_on = True

    async def run(self, calls: tuple[ToolCall, ...]) -> bool:
        """Reads run side by side, and everything else alone and in order. False ends the turn."""
        for batch in self._batches(calls):
            cleared = [await self._clear(call) for call in batch if self._turn_goes_on]
            await all_or_cancel([self._execute(call) for call in cleared if call])
        return self._turn_goes_on

    def _batches(self, calls: tuple[ToolCall, ...]) -> Iterator[list[ToolCall]]:
        reads: list[ToolCall] = []
        for call in calls:
            if call.name in self._tools and self._tools[call.name].parallel:
                reads.append(call)
            else:
                yield from (reads, [call])
                reads = []
        yield reads

    async def _clear(self, call: ToolCall) -> _Cleared | None:
        """Show `call` and take it through the gate. If it stops there, its result is stored."""
        context = self._toolbox.context(call.id)
        try:
            if call.name not in self._tools:
                raise ToolError(
                    f"There is no tool {call.name[:100]!r}. The tools are: {', '.join(self._tools)}."
                )
            tool = self._tools[call.name]
            action = await tool.prepare(tool.parse(call.arguments), context)
        except EXPECTED:
            raise
        except Exception as error:  # noqa: BLE001 - reported to the model
            text = await bounded(_describe(error), context.spill_file, context.limits)
            card = Card(title=call.name[:100] or "Unnamed tool")
            await self._journal.record(
                Announced(call_id=call.id, card=card), _result(call.id, "failed", text)
            )
            return None

        card = Card.model_validate(action.card)
        await self._journal.record(Announced(call_id=call.id, card=card))
        verdict = self._toolbox.gate().judge(action.effects)
        if isinstance(verdict, Ask):
            allowed = await self._ask(Approval(call.id, card, verdict.reason, verdict.always), verdict)
            if allowed is None:
                return None
            latest = self._toolbox.gate().judge(action.effects)
            verdict = latest if isinstance(latest, Refuse) else allowed
        if isinstance(verdict, Refuse):
            await self._journal.record(_result(call.id, "refused", f"Refused. {verdict.reason}"))
            return None
        return _Cleared(action, context, verdict.by)

    async def _ask(self, approval: Approval, verdict: Ask) -> Allow | None:
        call_id = approval.call_id
        await self._journal.record(Asked(call_id=call_id, reason=approval.reason))
        decision = await self._approver.approve(approval)
        grants = verdict.grants if decision.choice == "always" else ()
        answer = Answered(
            call_id=call_id, choice=decision.choice, by=decision.by, grants=grants, reason=decision.reason
        )
        if decision.choice in ("once", "always"):
            await self._journal.record(answer)
            return Allow(decision.by)
        if decision.choice == "unavailable":
            text = f"Refused: this needs the user's approval, and {decision.reason}. Do not try another way."
            result = _result(call_id, "refused", text, f"Refused: it needs approval, and {decision.reason}.")
        elif decision.reason:
            result = _result(
                call_id, "rejected", f"The user rejected this call: {decision.reason}", "Rejected."
            )
        else:
            self._turn_goes_on = False
            text = "The user rejected this call, so it was not run. They will say what they want instead."
            result = _result(call_id, "rejected", text, "Rejected.")
        await self._journal.record(answer, result)
        return None

    async def _execute(self, call: _Cleared) -> None:
        action, context = call.action, call.context
        call_id = context.call_id
        backend, owner = context.workspace.backend, context.workspace.owner
        is_command = any(isinstance(effect, Execute) for effect in action.effects)
        started = False
        try:
            async with context.checkpoints.around_command(call_id) if is_command else nullcontext():
                started = True
                await self._journal.record(
                    Started(call_id=call_id, allowed_by=call.allowed_by, backend=backend, owner=owner)
                )
                outcome = await action.run()
        except asyncio.CancelledError:
            if started:
                partial = as_displayed(context.output.tail).rstrip()
                text = f"{partial}\n[Cancelled while running. Check what it did before relying on it.]"
                await self._journal.record(_result(call_id, "cancelled", text.lstrip()))
            raise
        except CheckpointError:
            await self._journal.record(_result(call_id, "skipped", "Not run: no checkpoint could be taken."))
            raise
        except EXPECTED:
            raise
        except Exception as error:  # noqa: BLE001 - reported to the model
            outcome = Outcome(_describe(error), ok=False)

        self.touched += [effect.path for effect in action.effects if not isinstance(effect, Execute)]
        self._turn_goes_on &= not outcome.ends_turn
        await self._journal.record(
            Result(
                call_id=call_id,
                status="done" if outcome.ok else "failed",
                text=await bounded(outcome.text, context.spill_file, context.limits),
                display=outcome.display,
                exit_code=outcome.exit_code,
            )
        )


def _result(call_id: str, status: CallStatus, text: str, display: str | None = None) -> Result:
    return Result(call_id=call_id, status=status, text=text, display=display)


def _describe(error: Exception) -> str:
    if isinstance(error, ToolError):
        return f"Error: {error}"
    if isinstance(error, OSError):
        return f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
    log.error("A tool failed unexpectedly", exc_info=error)
    return f"Error: the tool failed unexpectedly ({type(error).__name__}: {error}). Try another way."
