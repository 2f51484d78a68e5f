"""Jobs in this process, and a model that keeps no state, so that a job may stop and go on anywhere."""

import json

from agent.services.jobs.specs import build_job_spec
from agent.services.jobs.worker import Worker
from sessions.reports.receipts import receipts_of
from sessions.stores.job_approvals import JobApprovalAnswer, JobApprovalStore
from sessions.stores.jobs import JobStore
from tests.rig.model_server import say


class Office:
    def __init__(self, host, project):
        self.host, self.project = host, project
        self.jobs, self.approvals = JobStore(host.ledger), JobApprovalStore(host.ledger)
        self.warnings = []

    def job_started(self, job):
        pass

    def job_released(self, job):
        pass

    def warn(self, text):
        self.warnings.append(text)

    async def add(self, task="do it", mode="full", **given):
        return await self.jobs.add(
            await build_job_spec(self.host, str(self.project), task, mode=mode, **given)
        )

    async def work(self, job):
        """Run what is due, and return the job as it is then."""
        await Worker(self.host, self).run(waits=False)
        return await self.jobs.get(job.id)

    async def answer(self, choice="once", reason=""):
        (pending,) = await self.approvals.pending()
        await self.approvals.answer(
            pending.id, JobApprovalAnswer(choice=choice, by="the test", reason=reason)
        )
        return pending.request

    async def receipts(self, job):
        return receipts_of(job.session, await self.host.ledger.entries(job.session))


def by_task(scripts):
    """`scripts` maps words of a first prompt to its rounds of calls, after which it says that it is done."""

    def reply(request):
        first = json.dumps(next(m for m in request["messages"] if m["role"] == "user"))
        task = next(task for task in scripts if task in first)
        done = sum(bool(message.get("tool_calls")) for message in request["messages"])
        return scripts[task][done]() if done < len(scripts[task]) else say(f"Done with {task}.")

    return reply
