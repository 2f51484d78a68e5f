"""The loop's steps, joined to one turn of one session."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import takewhile
from typing import Protocol

from agent.base.errors import AgentError, ParkedError
from agent.config.roles import Role
from agent.models.scripted import is_scripted
from agent.models.text_calls.markup_filter import is_quoted_call
from agent.runtime import nudges
from agent.runtime.budget import Budget
from agent.runtime.feature import Feature
from agent.runtime.model_retry import ModelRetry
from agent.runtime.open_turn import calls_left
from agent.runtime.prompt.builder import PromptBuilder
from agent.runtime.reply_draft import ReplyDraft
from agent.runtime.tool_calls.runner import ToolCallRunner
from agent.transcript.messages import ModelRequest, UserMessage
from agent.transcript.narrator import final_answer
from agent.transcript.reply_errors import unreadable_call_reason
from sessions.ledger.entries import Note, Prompt, Reply, Result
from sessions.ledger.values import Options, StopReason, Text, ToolCall

_REPEATS_BEFORE_NUDGE = 2
_MOST_RETURNS = 2  # of a reply, for one kind of fault
_UNFIT = "The result does not fit its schema"
_UNCHECKED = "Asking the model to check its change"


class Subagents(Protocol):
    """What the loop needs of a session's subagents."""

    budget: Budget

    async def collect_late(self, calls: ToolCallRunner) -> None:
        """Tell the model of the subagents that have ended in the background."""


class TurnSteps:
    def __init__(
        self,
        prompt: Prompt,
        refresh: Callable[[], Awaitable[Options]],
        role: Role,
        briefing: PromptBuilder,
        calls: ToolCallRunner,
        recovery: ModelRetry,
        subagents: Subagents,
        features: Iterable[Feature],
    ) -> None:
        """`refresh` takes up what the user has changed meanwhile."""
        self._features = features
        self._refresh, self._role, self._briefing = refresh, role, briefing
        self._calls, self._recovery, self._subagents = calls, recovery, subagents
        self._journal, self._models, self._toolbox = recovery.journal, recovery.models, calls.toolbox
        self._model_calls = self._earlier_calls = len(self._journal.history.in_turn(Reply))
        self._unread = [prompt] * (not self._model_calls)  # whose attachments the model has not been given
        self._repeats = nudges.Repeats()

    async def reason_to_stop(self) -> StopReason | None:
        limits, role = self._toolbox.settings.limits, self._role
        if self._model_calls >= min(limits.model_calls, role.max_iterations or limits.model_calls):
            return "max_turn_requests"
        if reason := self._subagents.budget.limit_reached():
            return reason
        if self._repeats.count >= limits.repeats and not await self._is_rightly_waiting():
            return "repeating"
        return None

    async def brief(self) -> None:
        journal = self._journal
        assert journal.lease is not None
        if self._calls.shift and self._calls.shift.is_over:
            raise ParkedError
        asking = journal.lease.steering_admissions()  # which the ledger's thread answers meanwhile
        await self._briefing.record_setup_or_changes(await self._refresh())
        admissions = (
            await asking and await journal.lease.steering_admissions()
        )  # one may have been withdrawn since
        if self._model_calls == self._earlier_calls or any(
            admission.prompt.child for admission in admissions
        ):
            await self._subagents.collect_late(self._calls)
        for admission in admissions:
            if (prompt := admission.prompt).child:
                await journal.record(admission=admission.id)
                continue
            entry = Note(text=prompt.text(), title=prompt.report) if prompt.report else prompt
            await journal.record(entry, admission=admission.id, live=admission.is_ours)
            self._unread.append(prompt)
        touched, self._calls.touched = self._calls.touched, []
        while self._unread:
            touched += await self._briefing.attachments(self._unread.pop(0))
        await self._briefing.instructions_for(touched)
        if notes := [note for feature in self._features for note in await feature.notes_for_model()]:
            await journal.record(*notes)

    async def reply(self) -> Reply:
        self._model_calls += 1
        known = self._journal.history.conversation.options
        assert known is not None  # the ledger has these, and may lack a choice made a moment ago
        draft = ReplyDraft(self._journal, self._models, self._calls.repair)
        reply = await self._recovery.reply(known.model, draft)
        for feature in self._features:
            await feature.after_reply(reply)
        model = await self._models.get(
            self._journal.history.conversation.fallback_model or known.model, ready=False
        )
        self._toolbox.limit_results(self._recovery.compactor.room_for_result(model, len(reply.calls)))
        if reply.finish == "refusal":  # the turn leaves the conversation, with all that was read in it
            self._toolbox.documents.forget_seen()
        return reply

    async def act(self, calls: tuple[ToolCall, ...]) -> bool:
        left: tuple[ToolCall, ...] | None = calls
        if self._model_calls == self._earlier_calls:
            left = calls_left([stored.entry for stored in self._journal.history.open_turn()], calls)
        goes_on = left is not None and await self._calls.run(left)
        since = takewhile(
            lambda e: not isinstance(e, Reply), (s.entry for s in reversed(self._journal.history.branch))
        )
        known = self._journal.history.conversation.options
        if goes_on and known and not is_scripted(known.model):
            self._repeats.add(
                calls, {entry.call_id: entry.text for entry in since if isinstance(entry, Result)}
            )
            if self._repeats.count == _REPEATS_BEFORE_NUDGE:
                await self._journal.record(Note(text=nudges.REPEATING, title="The model is repeating itself"))
        return goes_on

    async def nudge(self, reply: Reply) -> bool:
        if fault := unreadable_call_reason(reply):
            await self._return_unreadable_call(reply, fault)
            return True

        # A script has no reply to spare, and advice is no reason to end at a limit.
        may_advise = not is_scripted(reply.model) and not await self.reason_to_stop()
        return (may_advise and await self._advise(reply)) or await self._insist_on_schema()

    def _times_sent(self, title: str) -> int:
        return sum(note.title == title for note in self._journal.history.in_turn(Note))

    def _miscalls_in_a_row(self) -> int:
        count = 0
        for stored in self._journal.history.open_turn():
            match stored.entry:
                case Note(title=nudges.BAD_CALL_TITLE):
                    count += 1
                case Reply(calls=calls) if calls:
                    count = 0
        return count

    async def _return_unreadable_call(self, reply: Reply, fault: str) -> None:
        """Raises once it has been sent back often enough, since such a reply is no answer."""
        if self._miscalls_in_a_row() >= _MOST_RETURNS:
            raise AgentError(
                f"{reply.model} keeps writing tool calls that cannot be read. The last fault: {fault}. "
                "Try again, or choose another model."
            )
        text = nudges.UNREADABLE_CALL.format(fault=fault)
        await self._journal.record(Note(text=text, title=nudges.BAD_CALL_TITLE))

    async def _insist_on_schema(self) -> bool:
        """Raises once it has been sent back often enough."""
        if self._role.result_schema is None:
            return False
        from agent.runtime.result_schema import find_result_problem

        answer = final_answer(stored.entry for stored in self._journal.history.open_turn())
        if not (fault := await asyncio.to_thread(find_result_problem, answer, self._role.result_schema)):
            return False
        if self._times_sent(_UNFIT) >= _MOST_RETURNS:
            raise AgentError(f"The result does not fit the schema of the role {self._role.name}: {fault}")
        text = f"Your result does not fit the schema: {fault}\nReply again, with the JSON alone."
        await self._journal.record(Note(text=text, title=_UNFIT))
        return True

    async def _advise(self, reply: Reply) -> bool:
        settings, tools = self._toolbox.settings, self._toolbox.tools
        is_quoted = is_quoted_call(reply.text, self._journal.history.conversation.tools)
        if is_quoted and self._miscalls_in_a_row() < _MOST_RETURNS:
            await self._journal.record(Note(text=nudges.QUOTED_CALL, title=nudges.BAD_CALL_TITLE))
            return True
        if late := [note for feature in self._features for note in await feature.notes_after_last_reply()]:
            await self._journal.record(*late)
            return True
        turn = [stored.entry for stored in self._journal.history.open_turn()]
        may_verify = settings.verify_nudge and "run_command" in tools and not self._times_sent(_UNCHECKED)
        if may_verify and (names := nudges.unchecked_code(turn)):
            text = nudges.UNCHECKED.format(names=", ".join(names[:5]))
            await self._journal.record(Note(text=text, title=_UNCHECKED))
            return True
        return False

    async def _is_rightly_waiting(self) -> bool:
        if judge := self._toolbox.settings.model_roles.judge:
            request = ModelRequest(nudges.JUDGE, (), [UserMessage((Text(text=self._repeats.last),))])
            verdict = await self._models.consult(judge, "verdict", request) or ""
            if verdict.upper().strip("*` ").startswith("WAITING"):
                self._repeats.count = 0
        return not self._repeats.count
