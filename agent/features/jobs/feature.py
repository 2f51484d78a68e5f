"""What a session has to do with jobs: it can start them, it can be one, and it can watch its own."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent.base.markdown import bullets, code, plain
from agent.commands.builtin import Invocation
from agent.runtime.feature import Feature, FeatureContext, PromptSection
from agent.runtime.slash_command import Command
from agent.transcript.conversation import attachments_of
from sessions.ledger.entries import Prompt

if TYPE_CHECKING:
    from agent.session.session import Session

_UNATTENDED = (
    "This is a job, and nobody is watching: decide for yourself, and ask no questions. A call that needs "
    "approval waits for it. Your last reply is delivered as the result, so make it stand alone."
)


class JobsFeature(Feature):
    _following: asyncio.Task[None] | None = None

    def for_subagent(self, seat: FeatureContext) -> Feature:
        return Feature(seat)

    def sections(self) -> Sequence[PromptSection]:
        return [PromptSection("being unattended", _UNATTENDED * bool(self.seat.door.job_attempt))]

    def commands(self) -> Sequence[Command]:
        about = "Do a task as a job that outlives this editor, or list those"
        return [Command("background", about, "[task]", run=self._run)]

    def follow(self, session: "Session") -> None:
        """If the session is a job's, show its progress and ask what it waits for."""
        if self._following is None or self._following.done():
            from agent.services.jobs.follower import JobFollower

            self._following = asyncio.create_task(JobFollower(session).run())

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    async def _run(self, invocation: Invocation) -> str:
        from agent.features.jobs.worker_launch import start_worker
        from agent.session.job_specs import spec_from_session
        from sessions.stores.jobs import Jobs

        seat = self.seat
        jobs, source = Jobs(seat.outfitter.ledger), f"session:{seat.id}"
        if not invocation.argument:
            lines = []
            for job in await jobs.where(source=source):
                has_died = await jobs.is_abandoned(job)
                state = f"lost its worker (`talaria jobs retry {job.id}`)" if has_died else job.state
                lines.append(f"{code(job.id)} {state}: {plain(job.spec.prompt.summary())}")
            return (
                bullets("Background jobs:", lines) or "There are none yet. Start one with /background TASK."
            )
        options = seat.options.model_copy(update={"mode": seat.toolbox.gate().mode})
        attached = attachments_of(seat.journal.history.in_turn(Prompt)[0].parts)
        job = await jobs.add(spec_from_session(options, invocation.argument, data=attached), source)
        await start_worker(job.id, seat.outfitter.environ)
        return (
            f"Started the job {code(job.id)} in {options.mode} mode, in a session of its own. Open that to "
            "watch it or to answer its approvals. Its result comes here with your next prompt after it ends."
        )
