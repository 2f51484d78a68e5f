"""Has a model choose among a route's rules. It has no tools, and its answer is only ever a rule's name."""

import asyncio
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from agent.base.errors import AgentError
from agent.config.tables.webhooks import WebhookRule
from agent.services.jobs.specs import build_job_spec
from sessions.ledger.values import Resource
from sessions.stores.jobs import Job, JobSpec

if TYPE_CHECKING:
    from agent.host.host import Host

_ROLE = "triage"


async def triage_spec(host: "Host", rules: Mapping[str, WebhookRule], data: Resource) -> JobSpec:
    """It runs in an empty folder, so that no project's roles, instructions or hooks have a say."""
    folder = host.home.data_folder / "triage"
    await asyncio.to_thread(folder.mkdir, mode=0o700, exist_ok=True)
    library = await host.roles.library(await host.settings(str(folder)), str(folder))
    if library.role(_ROLE).tools != ():
        raise AgentError(f"Triage may have no tools. Put `tools: []` in {library.paths['role', _ROLE]}.")
    menu = (f"- {name}: {' '.join(rule.when.split()) or 'anything else'}" for name, rule in rules.items())
    task = "\n".join(["Which rule fits the attached item?", *menu])
    return await build_job_spec(
        host, str(folder), task, data=[data], role=_ROLE, mode="plan", backend="local"
    )


def choice_of(job: Job, offered: Collection[str]) -> tuple[str | None, str]:
    """The rule, if any, and the model's reason. Raises AgentError."""
    from agent.runtime.result_validation import parse_result  # slow to import

    if job.state != "done":
        raise AgentError(f"Triage {'was cancelled' if job.state == 'cancelled' else 'failed'}. {job.error}")
    try:
        answer = parse_result(job.result)
    except ValueError:
        answer = None
    match answer:
        case {"rule": None}:
            name = None
        case {"rule": str(given)} if given.strip().lower() in offered:
            name = given.strip().lower()
        case _:
            raise AgentError(f"Triage chose none of the rules that it was offered: {job.result[:200]!r}.")
    return name, str(answer.get("reason", ""))[:500]
