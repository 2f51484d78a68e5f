"""Approvals and questions go to every watcher at once, and the first answer counts."""

import asyncio
import uuid
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from agent.services.sharing.watchers import Watcher, Watchers, is_current_task_cancelled
from agent.transcript.frontend import Approval, ApprovalDecision, Question

# An editor that quits may cancel what it was asked just before it goes. That must not cancel the turn, so
# a cancel counts only if the editor is still there after this long.
_QUIT_GRACE_S = 1
# An editor must have dealt with the response that opens a session before it is asked anything.
_NEWCOMER_DELAY_S = 0.2

AnswerT = TypeVar("AnswerT")


class _SharedRequest(ABC, Generic[AnswerT]):
    """An approval or a question that is put to all watchers, including those who join while it waits."""

    def __init__(self, watchers: Watchers) -> None:
        self._watchers = watchers
        self._answer: asyncio.Future[AnswerT] = asyncio.get_running_loop().create_future()
        self._ask_tasks: dict[Watcher, asyncio.Task[None]] = {}

    @property
    def is_waiting(self) -> bool:
        return not self._answer.done()

    async def wait_for_answer(self) -> AnswerT:
        """Ask the watchers, return the first answer, and withdraw the request from the others."""
        try:
            self.sync_with_watchers(delay_s=0)
            return await self._answer
        finally:
            for task in self._ask_tasks.values():
                task.cancel()

    def set_answer(self, answer: AnswerT) -> bool:
        """Returns False, and does nothing, if the request no longer waits."""
        if not self.is_waiting:
            return False
        self._answer.set_result(answer)
        return True

    def sync_with_watchers(self, delay_s: float = _NEWCOMER_DELAY_S) -> None:
        """Ask the watchers who have joined, stop asking those who have left, and see if anyone remains."""
        candidates = [watcher for watcher in self._watchers.present if self._can_be_asked(watcher)]
        for watcher in list(self._ask_tasks):
            if watcher not in candidates:
                self._ask_tasks.pop(watcher).cancel()

        for watcher in candidates:
            if watcher not in self._ask_tasks and watcher.is_ready and self.is_waiting:
                task = asyncio.create_task(self._ask_after_delay(watcher, delay_s))
                task.add_done_callback(lambda _: self.sync_with_watchers())
                self._ask_tasks[watcher] = task

        if all(self._has_responded(watcher) for watcher in candidates):
            self._on_nobody_left_to_ask()

    def ask_again(self, watcher: Watcher) -> None:
        """Put the request once more to a watcher that has dismissed it."""
        if self._has_responded(watcher):
            del self._ask_tasks[watcher]
            self.sync_with_watchers()

    def _has_responded(self, watcher: Watcher) -> bool:
        return watcher in self._ask_tasks and self._ask_tasks[watcher].done()

    async def _ask_after_delay(self, watcher: Watcher, delay_s: float) -> None:
        """Ask one watcher. If that is the prompter and it cancels the request, the turn is cancelled."""
        await asyncio.sleep(delay_s)
        try:
            await self._ask(watcher)
        except asyncio.CancelledError:
            if is_current_task_cancelled():
                raise
            if watcher is self._watchers.prompter:
                await asyncio.sleep(_QUIT_GRACE_S)
                self._answer.cancel()

    def _can_be_asked(self, watcher: Watcher) -> bool:
        return True

    @abstractmethod
    async def _ask(self, watcher: Watcher) -> None:
        """Put the request to one watcher, and call `set_answer` if its response counts."""

    @abstractmethod
    def _on_nobody_left_to_ask(self) -> None:
        """Called when no watcher is there, or all have responded."""


class PendingApproval(_SharedRequest[ApprovalDecision]):
    """It goes on waiting while nobody is there, unless the work can do without the approval."""

    def __init__(self, watchers: Watchers, session_id: str, approval: Approval) -> None:
        super().__init__(watchers)
        self.id = uuid.uuid4().hex
        self.session_id = session_id
        self.approval = approval
        self._prompter_failure: ApprovalDecision | None = None  # It says why the prompter could not ask.

    async def _ask(self, watcher: Watcher) -> None:
        decision = await watcher.frontend.approver.approve(self.approval)
        if decision.choice != "unavailable":
            self.set_answer(decision)
        elif watcher is self._watchers.prompter:
            self._prompter_failure = decision

    def _on_nobody_left_to_ask(self) -> None:
        if self._prompter_failure:
            self.set_answer(self._prompter_failure)
        elif self.approval.is_optional:
            self.set_answer(ApprovalDecision("unavailable", "nobody", "nobody is there to ask"))


class _PendingQuestion(_SharedRequest[str | None]):
    """With nobody to ask, it is left unanswered, and the user can answer it in the next prompt."""

    def __init__(self, watchers: Watchers, question: Question) -> None:
        super().__init__(watchers)
        self._question = question

    def _can_be_asked(self, watcher: Watcher) -> bool:
        return watcher.accepts_free_text or bool(self._question.options)

    async def _ask(self, watcher: Watcher) -> None:
        answer = await watcher.frontend.approver.ask(self._question)
        if answer is not None or watcher is self._watchers.prompter:
            self.set_answer(answer)

    def _on_nobody_left_to_ask(self) -> None:
        self.set_answer(None)


class SharedApprover:
    """A shared session's `Approver`."""

    def __init__(self, watchers: Watchers, session_id: str) -> None:
        self._watchers = watchers
        self._session_id = session_id
        self._requests: list[_SharedRequest[Any]] = []

    async def approve(self, approval: Approval) -> ApprovalDecision:
        return await self._wait_for(PendingApproval(self._watchers, self._session_id, approval))

    async def ask(self, question: Question) -> str | None:
        return await self._wait_for(_PendingQuestion(self._watchers, question))

    def pending_approvals(self) -> list[PendingApproval]:
        approvals = [request for request in self._requests if isinstance(request, PendingApproval)]
        return [approval for approval in approvals if approval.is_waiting]

    def sync_with_watchers(self) -> None:
        """Call this when a watcher has become ready or has left."""
        for request in self._requests:
            request.sync_with_watchers()

    def ask_again(self, watcher: Watcher) -> None:
        """Repeat what a watcher has dismissed, as some editors do with all that comes between their turns."""
        for request in self._requests:
            request.ask_again(watcher)

    async def _wait_for(self, request: _SharedRequest[AnswerT]) -> AnswerT:
        self._requests.append(request)
        try:
            return await request.wait_for_answer()
        finally:
            self._requests.remove(request)
