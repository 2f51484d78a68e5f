"""Makes the specification of a job that an open session starts or schedules."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from agent.base.errors import BadRequestError
from agent.commands import builtin
from agent.commands.parsing import read_prompt, split_command
from sessions.ledger.entries import Prompt
from sessions.ledger.values import Options, Part, Text
from sessions.stores.jobs import JobSpec


def spec_from_session(
    options: Options, task: str, skills: Sequence[str] = (), data: Sequence[Part] = ()
) -> JobSpec:
    """A job with the folders, model, mode and role of an open session, and so with no more rights."""
    job_options = options.model_copy(
        update={"parent": None, "client_prompt": "", "client_prompt_overrides": False}
    )
    return JobSpec(
        options=job_options, prompt=prompt_for(task, data).model_copy(update={"skills": tuple(skills)})
    )


def prompt_for(task: str, data: Sequence[Part] = ()) -> Prompt:
    """A job's prompt: the user's `task`, followed by `data`. Raises BadRequestError."""
    if not task.strip():
        raise BadRequestError("Say what the job is to do.")
    prompt = read_prompt([Text(text=task)])
    name, _ = split_command(prompt.parts)
    if prompt.steering or (prompt.local and name in builtin.COMMANDS) or name == "background":
        raise BadRequestError(f"/{name} is of no use as a job, which has a new session to itself.")
    return prompt.model_copy(update={"parts": (*prompt.parts, *data)})


def name_of_target(target: str) -> str:
    """How a job's delivery target is shown. A webhook's path and user are left out, as they may be secret."""
    url = urlsplit(target)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}/…" if url.scheme in ("http", "https") else target
