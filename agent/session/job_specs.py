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
    """For a job that has the folders, model, mode and role of an open session, and so no more rights."""
    own = options.model_copy(update={"parent": None, "client_prompt": "", "client_prompt_overrides": False})
    return JobSpec(options=own, prompt=prompt_for(task, data).model_copy(update={"skills": tuple(skills)}))


def prompt_for(task: str, data: Sequence[Part] = ()) -> Prompt:
    if not task.strip():
        raise BadRequestError("Say what the job is to do.")
    prompt = read_prompt([Text(text=task)])
    name = split_command(prompt.parts)[0]
    if prompt.steering or (prompt.local and name in builtin.COMMANDS) or name == "background":
        raise BadRequestError(f"/{name} is of no use as a job, which has a new session to itself.")
    return prompt.model_copy(update={"parts": (*prompt.parts, *data)})


def name_of_target(target: str) -> str:
    """Without the part of a webhook's address that is often its secret."""
    url = urlsplit(target)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}/…" if url.scheme in ("http", "https") else target
