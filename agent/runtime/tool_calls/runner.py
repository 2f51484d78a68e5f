"""The way of every tool call: validate, judge, ask, store the intent, run, store the result."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agent.base.errors import EXPECTED
from agent.runtime.feature import Feature
from agent.runtime.tool_calls.command_checkpoints import ask_to_write, describe_command
from agent.runtime.tool_calls.run_later_files import ask_to_keep
from agent.runtime.tool_calls.tool_selection import ToolSelector
from agent.runtime.toolbox.toolbox import Toolbox
from agent.transcript.frontend import Approval, Frontend
from agent.transcript.journal import Journal
from agent.transcript.messages import as_image
from sessions.ledger.entries import Announced, Answered, Asked, Entry, Result, Started, Subcall
from sessions.ledger.values import CallStatus, Card, ToolCall, escape_path
from tools.base.cancellation import run_all_or_cancel, uninterrupted
from tools.base.errors import CheckpointError, ToolError
from tools.contract.long_output import fit_to_result_limits, strip_terminal_codes
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import ToolAction, ToolContext
from tools.policy.effects import Execute, Read, Write
from tools.policy.verdicts import Allow, Ask, Refuse
from tools.workspace.missing_folders import require_folders

log = logging.getLogger(__name__)

Prepare = Callable[[ToolContext], Awaitable[ToolAction]]


@dataclass(frozen=True)
class _Cleared:
    """A call that the gate has let through."""

    call: ToolCall
    action: ToolAction
    context: ToolContext
    allowed: Allow


class ToolCallRunner:
    """Runs the calls of one turn."""

    def __init__(
        self,
        toolbox: Toolbox,
        journal: Journal,
        door: Frontend,
        tooling: ToolSelector,
        features: Iterable[Feature],
    ) -> None:
        self._tooling, self._features = tooling, features
        self.touched: list[Path] = list(toolbox.workspace.folders.roots)
        self.toolbox = toolbox
        self._journal = journal
        self._approver, self.shift = door.approver, door.job_attempt
        self._earlier = [stored.entry for stored in journal.history.open_turn()]  # by another process
        self._made_by_code: set[str] = set()
        self.turn_goes_on = True

    def repair(self, call: ToolCall) -> ToolCall:
        """A call must be repaired before it is stored, so that hooks, approvals and receipts all agree."""
        return self._tooling.repair(call)

    async def run(self, calls: tuple[ToolCall, ...]) -> bool:
        """Reads run side by side, and everything else alone and in order. False ends the turn."""
        for batch in self._batches(calls):
            cleared = [await self._clear(call) for call in batch if self.turn_goes_on]
            await run_all_or_cancel([self._execute(call) for call in cleared if call])
        return self.turn_goes_on

    def _batches(self, calls: tuple[ToolCall, ...]) -> Iterator[list[ToolCall]]:
        reads: list[ToolCall] = []
        for call in calls:
            if (tool := self.toolbox.tools.get(call.name)) and tool.parallel:
                reads.append(call)
            else:
                yield from (reads, [call])
                reads = []
        yield reads

    async def run_internal_call(self, within: str, name: str, prepare: Prepare) -> Result:
        """A call of Talaria's own making. It goes the same way as any other."""
        call = ToolCall(id=uuid.uuid4().hex[:12], name=name, arguments="{}")
        await self._journal.record(Subcall(within=within, call=call))
        if cleared := await self._clear(call, prepare):
            await self._execute(cleared)
        return self._result_of(call)

    async def _prepare(self, call: ToolCall, context: ToolContext) -> ToolAction:
        tool = await self._tooling.tool(call.name)
        return await tool.prepare(tool.parse(call.arguments), context)

    def _if_new(self, entry: Entry) -> list[Entry]:
        return [entry] * (entry not in self._earlier)

    def _unanswered(self, call_id: str) -> Asked | None:
        """What a job asked before it was parked. A rule that has come since is no answer to that."""
        said = [e for e in self._earlier if isinstance(e, Asked | Answered) and e.call_id == call_id]
        return said[-1] if said and isinstance(said[-1], Asked) else None

    def _result_of(self, call: ToolCall) -> Result:
        entries = (stored.entry for stored in reversed(self._journal.history.branch))
        return next(entry for entry in entries if isinstance(entry, Result) and entry.call_id == call.id)

    async def _clear(self, call: ToolCall, prepare: Prepare | None = None) -> _Cleared | None:
        """Show `call` and take it through the gate. If it stops there, its result is stored."""
        context = self.toolbox.call_context(call.id, partial(self._subcall, call.id))
        try:
            await require_folders(context.workspace)
            action = await (prepare(context) if prepare else self._prepare(call, context))
        except EXPECTED:
            raise
        except Exception as error:  # noqa: BLE001 - reported to the model
            text = await fit_to_result_limits(_describe(error), context.long_output_file, context.limits)
            card = Card(title=call.name[:100] or "Unnamed tool")
            is_shown = any(isinstance(e, Announced) and e.call_id == call.id for e in self._earlier)
            shown = [Announced(call_id=call.id, card=card)] * (not is_shown)
            await self._journal.record(*shown, _result(call.id, "failed", text))
            return None

        card = Card.model_validate(action.card)
        verdict, announced = await self.toolbox.judge(action.effects), Announced(call_id=call.id, card=card)
        if isinstance(verdict, Allow) and _only_reads(action, verdict):
            self._journal.store_with_next(*self._if_new(announced))  # nothing slow comes before its start
        else:
            await self._journal.record(*self._if_new(announced))
        if isinstance(verdict, Allow) and (asked := self._unanswered(call.id)):
            verdict = Ask(asked.reason, "", confinement=verdict.confinement)  # the user may have denied it
        for feature in self._features:
            if not isinstance(verdict, Refuse) and (objection := await feature.reason_to_block(call, action)):
                verdict = Refuse(objection)
        context.clearance.is_always_allowed = False
        if isinstance(verdict, Ask) and self.shift and call.id in self._made_by_code:
            verdict = Refuse("In a job, running code cannot wait for approval. Call the tool directly.")
        if isinstance(verdict, Ask):
            is_optional = action.if_not_allowed is not None
            approval = Approval(call.id, card, verdict.reason, verdict.always, is_optional=is_optional)
            allowed = await self._ask(approval, verdict, action, context)
            if allowed is None:
                return None
            latest = await self.toolbox.judge(action.effects)
            verdict = latest if isinstance(latest, Refuse) else allowed
        if isinstance(verdict, Refuse):
            await self._journal.record(_result(call.id, "refused", f"Refused. {verdict.reason}"))
            return None
        context.clearance.confinement = verdict.confinement
        if verdict.confinement and not self.shift:  # A job cannot wait for an answer in the middle of a call.
            folders = context.workspace.folders
            context.clearance.confinement = replace(
                verdict.confinement,
                ask_to_keep=partial(ask_to_keep, self._approver, call.id, folders),
                ask_to_write=partial(ask_to_write, self._approver, call.id, card, folders),
            )
        return _Cleared(call, action, context, verdict)

    async def _subcall(self, within: str, name: str, arguments: str) -> ToolOutcome:
        """A call made by running code. It goes the same way as any other."""
        call = self.repair(ToolCall(id=uuid.uuid4().hex[:12], name=name, arguments=arguments))
        if call.name in ("run_code", "delegate"):  # a child's changes would count twice: as the code's too
            return ToolOutcome(f"Error: run_code cannot call {call.name}.", ok=False)
        await self._journal.record(Subcall(within=within, call=call))
        self._made_by_code.add(call.id)
        goes_on = await self.run((call,))
        result = self._result_of(call)
        return ToolOutcome(result.text, ok=result.status == "done", ends_turn=not goes_on)

    async def _ask(
        self, approval: Approval, verdict: Ask, action: ToolAction, context: ToolContext
    ) -> Allow | None:
        call_id = approval.call_id
        await self._journal.record(*self._if_new(Asked(call_id=call_id, reason=approval.reason)))
        decision = await self._approver.approve(approval)
        is_lasting = context.clearance.is_always_allowed = decision.choice == "always"
        answer = Answered(
            call_id=call_id,
            choice=decision.choice,
            by=decision.by,
            grants=verdict.grants if is_lasting else (),
            rules=tuple(rule.text for rule in verdict.rules if is_lasting),
            reason=decision.reason,
            paths=tuple(escape_path(str(path)) for path in _paths_of(action)),
        )
        if decision.choice in ("once", "always"):
            await self._journal.record(answer)
            if is_lasting and verdict.rules:
                regrant = self.toolbox.project.regrant
                await asyncio.to_thread(
                    regrant, context.workspace.backend, lambda kept: [*kept, *verdict.rules]
                )
            return Allow(decision.by, verdict.confinement)
        if action.if_not_allowed:
            is_rejected = decision.choice == "reject"
            text = await action.if_not_allowed(is_rejected)
            why = f" The user said: {decision.reason}" * bool(is_rejected and decision.reason)
            result = _result(call_id, "rejected" if is_rejected else "done", text + why, text)
        elif decision.choice == "unavailable":
            text = f"Refused: this needs the user's approval, and {decision.reason}. Do not try another way."
            result = _result(call_id, "refused", text, f"Refused: it needs approval, and {decision.reason}.")
        elif decision.reason:
            result = _result(
                call_id, "rejected", f"The user rejected this call: {decision.reason}", "Rejected."
            )
        else:
            self.turn_goes_on = False
            text = "The user rejected this call, so it was not run. They will say what they want instead."
            result = _result(call_id, "rejected", text, "Rejected.")
        await self._journal.record(answer, result)
        return None

    async def _execute(self, call: _Cleared) -> None:
        action, context = call.action, call.context
        call_id = context.call_id
        workspace, allowed = context.workspace, call.allowed
        command = next((e for e in action.effects if isinstance(e, Execute) and not allowed.only_reads), None)
        sandbox = (await workspace.sandboxing()).name if allowed.confinement else ""
        intent = Started(
            call_id=call_id,
            allowed_by=allowed.by,
            backend=workspace.backend,
            sandbox=sandbox,
            owner=workspace.owner,
        )
        for effect in action.effects:
            if isinstance(effect, Write):
                context.background_commands.approve_write(effect.path)
        checkpoint = await self._checkpoint_for(command, context)
        started = False
        try:
            await require_folders(workspace, _paths_of(action))  # it may have gone while the user was asked
            async with (
                checkpoint,
                self.toolbox.git.around(call_id, action.effects, command),
            ):
                started = True
                await self._journal.record(intent, durable=not _only_reads(action, allowed))
                for feature in self._features:
                    await feature.before_call(action, context)
                outcome = await action.run()
        except asyncio.CancelledError:
            if started:
                so_far = strip_terminal_codes(context.output.tail).rstrip()
                text = f"{so_far}\n[Cancelled while running. Check what it did before relying on it.]"
                await self._journal.record(_result(call_id, "cancelled", text.lstrip()))
            raise
        except CheckpointError:
            await self._journal.record(_result(call_id, "skipped", "Not run: no checkpoint could be taken."))
            raise
        except EXPECTED:
            raise
        except Exception as error:  # noqa: BLE001 - reported to the model
            outcome = ToolOutcome(_describe(error), ok=False)

        self.touched += _paths_of(action)
        try:
            for feature in self._features:
                outcome = await feature.after_call(call.call, action, outcome, context)
        finally:  # it has run, so even a cancel leaves its true result
            self.turn_goes_on &= not outcome.ends_turn
            await uninterrupted(self._store(outcome, context))

    async def _checkpoint_for(
        self, command: Execute | None, context: ToolContext
    ) -> AbstractAsyncContextManager[None]:
        if command is None:
            return nullcontext()
        call = await describe_command(context.call_id, command, context.clearance.confinement, self.toolbox)
        if not command.in_background:
            return context.checkpoints.around_command(call)

        context.clearance.background = call  # Its job takes the checkpoint, which outlasts this call.
        await context.checkpoints.record_background_start(context.call_id)
        return nullcontext()

    async def _store(self, outcome: ToolOutcome, context: ToolContext) -> None:
        await self._journal.record(
            Result(
                call_id=context.call_id,
                status="done" if outcome.ok else "failed",
                text=await fit_to_result_limits(outcome.text, context.long_output_file, context.limits),
                display=outcome.display,
                exit_code=outcome.exit_code,
                images=tuple(map(as_image, outcome.pictures)),
                memories=outcome.memories,
                skills=outcome.skills,
            )
        )


def _only_reads(action: ToolAction, allowed: Allow) -> bool:
    return allowed.only_reads or all(isinstance(effect, Read) for effect in action.effects)


def _paths_of(action: ToolAction) -> list[Path]:
    return [effect.path for effect in action.effects if isinstance(effect, Read | Write)]


def _result(call_id: str, status: CallStatus, text: str, display: str | None = None) -> Result:
    return Result(call_id=call_id, status=status, text=text, display=display)


def _describe(error: Exception) -> str:
    if isinstance(error, ToolError):
        return f"Error: {error}"
    if isinstance(error, OSError):
        return f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "")
    log.error("A tool failed unexpectedly", exc_info=error)
    return f"Error: the tool failed unexpectedly ({type(error).__name__}: {error}). Try another way."
