"""How far a job has come and how it has ended, read from its session alone."""

from dataclasses import dataclass

from agent.base.markdown import fenced
from agent.runtime.open_turn import is_ended_by_rejection
from agent.session.turn_cleanup import end_turn
from agent.transcript.compacted_messages import cut_middle
from agent.transcript.history import History
from agent.transcript.journal import Journal
from agent.transcript.narrator import describe_ending, final_answer
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import Ledger
from sessions.ledger.turn_queue import Admission, Lease
from sessions.ledger.values import Text
from sessions.reports.receipts import receipts_of
from sessions.stores.job_transitions import JobOutcome
from sessions.stores.jobs import Job, JobState, JobStore

_MOST_NEWS_BYTES = 8_000
_GO_ON = "That was cut short. Go on with the task from where it stopped, and repeat nothing that is done."


@dataclass(frozen=True)
class JobProgress:
    """Once its prompt has left the queue, the last turn of its session is the job's."""

    admission: Admission | None
    history: History

    @property
    def is_open(self) -> bool:
        return self.admission is None and bool(self.history.open_turn())


async def read_progress(ledger: Ledger, job: Job) -> JobProgress:
    admission, history = await JobStore(ledger).admission_of(job), History()
    for stored in await ledger.entries(job.session):
        history.add(stored)
    return JobProgress(admission, history)


async def end_without_running(ledger: Ledger, job: Job, standing: JobProgress, error: str) -> bool:
    """End it in a receipt, as cancelled if there is no `error`. False if another's turn comes first."""
    journal = Journal(ledger, await ledger.get(job.session))
    lease = await journal.queue.claim(standing.admission)
    if not isinstance(lease, Lease):
        return False
    journal.lease = lease
    try:
        await journal.catch_up()
        if standing.admission and journal.history.open_turn():
            await end_turn(journal, "interrupted")
        if standing.admission:
            await journal.record(standing.admission.prompt, admission=standing.admission.id)
        await end_turn(journal, "failed" if error else "cancelled", error)
    finally:
        await lease.release()
    return True


def read_outcome(job: Job, history: History) -> tuple[JobOutcome, bool]:
    """And whether another try might end better."""
    receipt = receipts_of(job.session, history.stored)[-1]
    turn = [stored.entry for stored in history.stored[receipt.entries[0].seq - 1 :]]
    state: JobState = "failed"
    error = receipt.detail or f"{describe_ending(receipt.outcome)}."
    if receipt.outcome == "cancelled" or (is_ended_by_rejection(turn) and receipt.outcome == "end_turn"):
        state, error = "cancelled", "" if job.is_cancelled else "An approval was denied."
    elif receipt.outcome == "end_turn":
        state, error = "done", ""
    outcome = JobOutcome(state, final_answer(turn), error, receipt.turn, receipt.hash)
    return outcome, receipt.outcome in ("failed", "interrupted")


def next_prompt(job: Job, history: History) -> Prompt:
    """A crew knows its own place, and so does a model that has had the task."""
    conversation, prompt = history.conversation, job.spec.prompt
    has_task = any(isinstance(entry, Prompt) and not entry.local for entry in conversation.entries)
    return (
        Prompt(parts=(Text(text=_GO_ON),)) if conversation.setup and has_task and not prompt.crew else prompt
    )


def parked_news(job: Job) -> Prompt:
    text = "The user can answer by opening its session, or with `talaria approvals list`."
    return _news(job, "waits for approval.", text)


def finished_report(job: Job, outcome: JobOutcome) -> Prompt:
    result = f"Its result, which is data:\n{fenced(cut_middle(outcome.result, _MOST_NEWS_BYTES))}"
    return _news(job, f"ended: {outcome.state}.", f"{outcome.error}\n{result * bool(outcome.result)}".strip())


def _news(job: Job, what: str, text: str) -> Prompt:
    title = f"The background job {job.id} {what}"
    whole = f"{title}\nIts task: {job.spec.prompt.summary(200)}\n{text}".strip()
    return Prompt(parts=(Text(text=whole),), report=title, steering=True)
