"""Approvals and questions go to every watcher at once, and the first answer counts."""

import asyncio
import uuid
from collections.abc import Awaitable
from typing import Generic, TypeVar

from agent.services.sharing.watchers import Watcher, Watchers, is_being_cancelled
from agent.transcript.frontend import Approval, ApprovalDecision, Question

_PARTING_S = 1  # an editor that quits may cancel what it was asked just before it goes
_OPENING_S = 0.2  # an editor must have dealt with the reply that opens a session

T = TypeVar("T")


class _Race(Generic[T]):
    def __init__(self, watchers: Watchers) -> None:
        self._watchers = watchers
        self._answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._asked: dict[Watcher, asyncio.Task[None]] = {}

    @property
    def is_open(self) -> bool:
        return not self._answer.done()

    async def run(self) -> T:
        try:
            self.review(delay_s=0)
            return await self._answer
        finally:
            for task in self._asked.values():
                task.cancel()

    def settle(self, answer: T) -> bool:
        """False if it comes too late."""
        if was_open := self.is_open:
            self._answer.set_result(answer)
        return was_open

    def review(self, delay_s: float = _OPENING_S) -> None:
        """Ask those who have come, and no longer those who have left."""
        present = [watcher for watcher in self._watchers.present if self._suits(watcher)]
        for watcher in [each for each in self._asked if each not in present]:
            self._asked.pop(watcher).cancel()
        for watcher in present:
            if watcher not in self._asked and watcher.is_welcome and self.is_open:
                self._asked[watcher] = asyncio.create_task(self._ask(watcher, delay_s))
                self._asked[watcher].add_done_callback(lambda _: self.review())
        if all(watcher in self._asked and self._asked[watcher].done() for watcher in present):
            self._nobody_answers()

    def ask_again(self, watcher: Watcher) -> None:
        if watcher in self._asked and self._asked[watcher].done():
            del self._asked[watcher]
            self.review()

    async def _ask(self, watcher: Watcher, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        try:
            await self._put_to(watcher)
        except asyncio.CancelledError:
            if is_being_cancelled():
                raise
            if watcher is self._watchers.prompter:
                await asyncio.sleep(_PARTING_S)
                self._answer.cancel()  # and with it the turn

    def _suits(self, watcher: Watcher) -> bool:
        return True

    def _put_to(self, watcher: Watcher) -> Awaitable[None]:
        raise NotImplementedError

    def _nobody_answers(self) -> None:
        raise NotImplementedError


class PendingApproval(_Race[ApprovalDecision]):
    """It waits while nobody is there, unless the work can do without it."""

    def __init__(self, watchers: Watchers, session_id: str, approval: Approval) -> None:
        super().__init__(watchers)
        self.id = uuid.uuid4().hex
        self.session_id = session_id
        self.approval = approval
        self._excuse: ApprovalDecision | None = None  # of a prompter that cannot ask its user

    async def _put_to(self, watcher: Watcher) -> None:
        decision = await watcher.door.approver.approve(self.approval)
        if decision.choice != "unavailable":
            self.settle(decision)
        elif watcher is self._watchers.prompter:
            self._excuse = decision

    def _nobody_answers(self) -> None:
        if self._excuse or self.approval.is_optional:
            self.settle(self._excuse or ApprovalDecision("unavailable", "nobody", "nobody is there to ask"))


class _PendingQuestion(_Race[str | None]):
    """With nobody to ask, it is left to the next prompt."""

    def __init__(self, watchers: Watchers, question: Question) -> None:
        super().__init__(watchers)
        self._question = question

    def _suits(self, watcher: Watcher) -> bool:
        return watcher.takes_open_questions or bool(self._question.options)

    async def _put_to(self, watcher: Watcher) -> None:
        answer = await watcher.door.approver.ask(self._question)
        if answer is not None or watcher is self._watchers.prompter:
            self.settle(answer)

    def _nobody_answers(self) -> None:
        self.settle(None)


class Asking:
    """The session's `Approver`."""

    def __init__(self, watchers: Watchers, session_id: str) -> None:
        self._watchers = watchers
        self._session_id = session_id
        self._open: list[PendingApproval | _PendingQuestion] = []

    def pending(self) -> list[PendingApproval]:
        return [race for race in self._open if isinstance(race, PendingApproval) and race.is_open]

    def review(self) -> None:
        for race in self._open:
            race.review()

    def ask_again(self, watcher: Watcher) -> None:
        """What it has dismissed, as some editors do with all that comes between their own turns."""
        for race in self._open:
            race.ask_again(watcher)

    async def approve(self, approval: Approval) -> ApprovalDecision:
        self._open.append(race := PendingApproval(self._watchers, self._session_id, approval))
        try:
            return await race.run()
        finally:
            self._open.remove(race)

    async def ask(self, question: Question) -> str | None:
        self._open.append(race := _PendingQuestion(self._watchers, question))
        try:
            return await race.run()
        finally:
            self._open.remove(race)
