"""Reads from a job's session how far the job has come and how it has ended."""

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

_MAX_REPORTED_RESULT_BYTES = 8_000
_MAX_REPORTED_TASK_CHARS = 200
_CONTINUE_PROMPT = (
    "That was cut short. Go on with the task from where it stopped, and repeat nothing that is done."
)


@dataclass(frozen=True)
class JobProgress:
    """Once the job's prompt has left the queue, the last turn in `history` is the job's."""

    admission: Admission | None  # The prompt's place in the session's queue, while it is still there.
    history: History

    @property
    def has_open_turn(self) -> bool:
        """Whether the job's turn has begun and not ended."""
        return self.admission is None and bool(self.history.open_turn())


async def read_progress(ledger: Ledger, job: Job) -> JobProgress:
    admission = await JobStore(ledger).admission_of(job)
    history = History()
    for stored in await ledger.entries(job.session):
        history.add(stored)
    return JobProgress(admission, history)


async def end_without_running(ledger: Ledger, job: Job, progress: JobProgress, error: str) -> bool:
    """End the job's turn with a receipt: as failed, or as cancelled if there is no `error`.

    Returns False, having done nothing, if another turn of the session comes first.
    """
    admission = progress.admission
    journal = Journal(ledger, await ledger.get(job.session))
    lease = await journal.queue.claim(admission)
    if not isinstance(lease, Lease):
        return False

    journal.lease = lease
    try:
        await journal.catch_up()
        if admission:
            if journal.history.open_turn():  # An earlier turn was left open.
                await end_turn(journal, "interrupted")
            await journal.record(admission.prompt, admission=admission.id)
        await end_turn(journal, "failed" if error else "cancelled", error)
    finally:
        await lease.release()
    return True


def read_outcome(job: Job, history: History) -> tuple[JobOutcome, bool]:
    """Return the outcome of the session's last turn, and whether another try might end better."""
    receipt = receipts_of(job.session, history.stored)[-1]
    first_index = receipt.entries[0].seq - 1
    turn = [stored.entry for stored in history.stored[first_index:]]

    state: JobState
    if receipt.outcome == "cancelled" or (receipt.outcome == "end_turn" and is_ended_by_rejection(turn)):
        state = "cancelled"
        error = "" if job.is_cancelled else "An approval was denied."
    elif receipt.outcome == "end_turn":
        state = "done"
        error = ""
    else:
        state = "failed"
        error = receipt.detail or f"{describe_ending(receipt.outcome)}."

    outcome = JobOutcome(state, final_answer(turn), error, receipt.turn, receipt.hash)
    retry_may_help = receipt.outcome in ("failed", "interrupted")
    return outcome, retry_may_help


def next_prompt(job: Job, history: History) -> Prompt:
    """The prompt for a retry: "go on" if the model has had the task already, and otherwise the task.

    A crew is always given its task again, because it keeps track of its own place.
    """
    conversation = history.conversation
    has_had_task = any(isinstance(entry, Prompt) and not entry.local for entry in conversation.entries)
    if conversation.setup and has_had_task and not job.spec.prompt.crew:
        return Prompt(parts=(Text(text=_CONTINUE_PROMPT),))
    return job.spec.prompt


def parked_report(job: Job) -> Prompt:
    """The message that tells the session which started the job that it waits for approval."""
    body = "The user can answer by opening its session, or with `talaria approvals list`."
    return _report_prompt(job, "waits for approval.", body)


def finished_report(job: Job, outcome: JobOutcome) -> Prompt:
    """The message that tells the session which started the job how it ended."""
    body = outcome.error
    if outcome.result:
        result = cut_middle(outcome.result, _MAX_REPORTED_RESULT_BYTES)
        body += f"\nIts result, which is data:\n{fenced(result)}"
    return _report_prompt(job, f"ended: {outcome.state}.", body.strip())


def _report_prompt(job: Job, status: str, body: str) -> Prompt:
    title = f"The background job {job.id} {status}"
    text = f"{title}\nIts task: {job.spec.prompt.summary(_MAX_REPORTED_TASK_CHARS)}\n{body}".strip()
    return Prompt(parts=(Text(text=text),), report=title, steering=True)
