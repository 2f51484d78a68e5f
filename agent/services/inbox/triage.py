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

_TRIAGE_ROLE = "triage"
_MAX_REASON_CHARS = 500


async def triage_job_spec(host: "Host", rules: Mapping[str, WebhookRule], data: Resource) -> JobSpec:
    """The job that asks a model which of `rules` fits the item in `data`. Raises AgentError.

    It runs in an empty folder, so that no project's roles, instructions or hooks have a say.
    """
    folder = host.home.data_folder / "triage"
    await asyncio.to_thread(folder.mkdir, mode=0o700, exist_ok=True)

    library = await host.roles.library(await host.settings(str(folder)), str(folder))
    if library.role(_TRIAGE_ROLE).tools != ():
        raise AgentError(
            f"Triage may have no tools. Put `tools: []` in {library.paths['role', _TRIAGE_ROLE]}."
        )

    lines = ["Which rule fits the attached item?"]
    for name, rule in rules.items():
        condition = " ".join(rule.when.split()) or "anything else"
        lines.append(f"- {name}: {condition}")
    task = "\n".join(lines)
    return await build_job_spec(
        host, str(folder), task, data=[data], role=_TRIAGE_ROLE, mode="plan", backend="local"
    )


def read_triage_choice(job: Job, offered: Collection[str]) -> tuple[str | None, str]:
    """Return the rule that a triage job chose, or None, and the model's reason. Raises AgentError."""
    from agent.runtime.result_validation import parse_result  # It is slow to import.

    if job.state != "done":
        ending = "was cancelled" if job.state == "cancelled" else "failed"
        raise AgentError(f"Triage {ending}. {job.error}")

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
    return name, str(answer.get("reason", ""))[:_MAX_REASON_CHARS]
