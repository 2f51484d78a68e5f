"""What a session has to do with jobs: it can start them, it can be one, and it can watch its own."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from agent.base.markdown import bullet_list, escape_markdown, inline_code
from agent.runtime.feature import Feature, FeatureContext, PromptSection
from agent.runtime.slash_command import Command
from agent.transcript.prompt_parts import attachments_of
from sessions.ledger.entries import Prompt
from sessions.ledger.ledger import Ledger

_UNATTENDED = (
    "This is a job, and nobody is watching: decide for yourself, and ask no questions. A call that needs "
    "approval waits for it. Your last reply is delivered as the result, so make it stand alone."
)


class JobsFeature(Feature):
    def __init__(self, session: FeatureContext, ledger: Ledger, environ: Mapping[str, str]) -> None:
        super().__init__(session)
        self._ledger = ledger
        self._environ = environ
        self._following: asyncio.Task[None] | None = None

    def for_subagent(self, session: FeatureContext) -> Feature:
        return Feature(session)

    def sections(self) -> Sequence[PromptSection]:
        return [PromptSection("being unattended", _UNATTENDED * bool(self.session.frontend.job_attempt))]

    def commands(self) -> Sequence[Command]:
        about = "Do a task as a job that outlives this editor, or list those"
        return [Command("background", about, "[task]", run=self._run)]

    def follow(self, follower: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `follower` until the session closes, unless an earlier one is still running."""
        if self._following is None or self._following.done():
            self._following = asyncio.create_task(follower())

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.gather(self._following, return_exceptions=True)

    async def _run(self, argument: str) -> str:
        from agent.features.jobs.worker_launch import start_worker
        from agent.session.job_specs import spec_from_session
        from sessions.stores.jobs import JobStore

        session = self.session
        jobs, source = JobStore(self._ledger), f"session:{session.id}"
        if not argument:
            lines = []
            for job in await jobs.where(source=source):
                has_died = await jobs.is_abandoned(job)
                state = f"lost its worker (`talaria jobs retry {job.id}`)" if has_died else job.state
                lines.append(f"{inline_code(job.id)} {state}: {escape_markdown(job.spec.prompt.summary())}")
            return (
                bullet_list("Background jobs:", lines)
                or "There are none yet. Start one with /background TASK."
            )
        options = session.options.model_copy(update={"mode": session.toolbox.gate().mode})
        attached = attachments_of(session.journal.history.in_turn(Prompt)[0].parts)
        job = await jobs.add(spec_from_session(options, argument, data=attached), source)
        await start_worker(job.id, self._environ)
        return (
            f"Started the job {inline_code(job.id)} in {options.mode} mode, in a session of its own. Open that to "
            "watch it or to answer its approvals. Its result comes here with your next prompt after it ends."
        )
