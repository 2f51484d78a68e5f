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

_UNATTENDED_INSTRUCTIONS = (
    "This is a job, and nobody is watching: decide for yourself, and ask no questions. A call that needs "
    "approval waits for it. Your last reply is delivered as the result, so make it stand alone."
)


class JobsFeature(Feature):
    def __init__(self, session: FeatureContext, ledger: Ledger, environ: Mapping[str, str]) -> None:
        super().__init__(session)
        self._ledger = ledger
        self._environ = environ
        self._follower_task: asyncio.Task[None] | None = None

    def for_subagent(self, session: FeatureContext) -> Feature:
        return Feature(session)

    def sections(self) -> Sequence[PromptSection]:
        text = _UNATTENDED_INSTRUCTIONS if self.session.frontend.job_attempt else ""
        return [PromptSection("being unattended", text)]

    def commands(self) -> Sequence[Command]:
        description = "Do a task as a job that outlives this editor, or list those"
        return [Command("background", description, "[task]", run=self._run_background_command)]

    def follow(self, follower: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `follower` until the session closes, unless an earlier one is still running."""
        if self._follower_task is None or self._follower_task.done():
            self._follower_task = asyncio.create_task(follower())

    async def close(self) -> None:
        if self._follower_task:
            self._follower_task.cancel()
            await asyncio.gather(self._follower_task, return_exceptions=True)

    @property
    def _job_source(self) -> str:
        """The label by which the job store knows the jobs that this session started."""
        return f"session:{self.session.id}"

    async def _run_background_command(self, task: str) -> str:
        return await self._start_job(task) if task else await self._list_jobs()

    async def _list_jobs(self) -> str:
        from sessions.stores.jobs import JobStore

        store = JobStore(self._ledger)
        lines = []
        for job in await store.where(source=self._job_source):
            worker_died = await store.is_abandoned(job)
            state = f"lost its worker (`talaria jobs retry {job.id}`)" if worker_died else job.state
            lines.append(f"{inline_code(job.id)} {state}: {escape_markdown(job.spec.prompt.summary())}")
        if not lines:
            return "There are none yet. Start one with /background TASK."
        return bullet_list("Background jobs:", lines)

    async def _start_job(self, task: str) -> str:
        """Queue `task` with this session's options and the prompt's attachments, and start its worker."""
        from agent.features.jobs.worker_launch import start_worker
        from agent.session.job_specs import spec_from_session
        from sessions.stores.jobs import JobStore

        session = self.session
        options = session.options.model_copy(update={"mode": session.toolbox.gate().mode})
        attachments = attachments_of(session.journal.history.in_turn(Prompt)[0].parts)
        spec = spec_from_session(options, task, data=attachments)

        job = await JobStore(self._ledger).add(spec, self._job_source)
        await start_worker(job.id, self._environ)
        return (
            f"Started the job {inline_code(job.id)} in {options.mode} mode, in a session of its own. "
            "Open that to watch it or to answer its approvals. "
            "Its result comes here with your next prompt after it ends."
        )
