"""Says what a job is to do, and checks all that can be checked before it runs."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.base.errors import BadRequestError
from agent.commands import builtin
from agent.features.skills.folders import Site
from agent.features.skills.library import load
from agent.services.jobs.delivery import checked_target
from sessions.ledger.entries import Prompt
from sessions.ledger.values import Options, Part, Resource, Text
from sessions.stores.jobs import JobSpec

if TYPE_CHECKING:
    from agent.host.host import Host


async def job_spec(
    host: "Host",
    cwd: str,
    task: str,
    *,
    data: Sequence[Resource] = (),
    crew: str | None = None,
    skills: Sequence[str] = (),
    deliver: Sequence[str] = (),
    **chosen: Any,
) -> JobSpec:
    """`task` is the user's own words, and `data` is not. `chosen` holds fields of `Options`.

    Raises BadRequestError.
    """
    if crew and (chosen.get("role") or skills):
        raise BadRequestError("A crew's steps have their own roles and skills. Give the crew alone.")
    options, loaded = await host.options_for(cwd, needs_model=False, **chosen)
    if crew:
        crew = (await host.outfitter.library(loaded, options.cwd)).crew(crew.strip().lower()).name
    site = Site(host.home, host.environ, Path(options.cwd), loaded.is_trusted, loaded.settings)
    prompt = prompt_for(f"/crew {crew} {task}" if crew and task.strip() else task, data)
    prompt = prompt.model_copy(update={"skills": await known_skills(site, skills)})
    targets = [await checked_target(host, target, options.cwd) for target in deliver]
    return JobSpec(options=options, prompt=prompt, deliver=tuple(dict.fromkeys(targets)))


def spec_from_session(
    options: Options, task: str, skills: Sequence[str] = (), data: Sequence[Part] = ()
) -> JobSpec:
    """For a job that has the folders, model, mode and role of an open session, and so no more rights."""
    own = options.model_copy(update={"parent": None, "client_prompt": "", "client_prompt_overrides": False})
    return JobSpec(options=own, prompt=prompt_for(task, data).model_copy(update={"skills": tuple(skills)}))


def prompt_for(task: str, data: Sequence[Part] = ()) -> Prompt:
    if not task.strip():
        raise BadRequestError("Say what the job is to do.")
    prompt = builtin.read_prompt([Text(text=task)])
    name = builtin.split(prompt.parts)[0]
    if prompt.steering or (prompt.local and name in builtin.COMMANDS) or name == "background":
        raise BadRequestError(f"/{name} is of no use as a job, which has a new session to itself.")
    return prompt.model_copy(update={"parts": (*prompt.parts, *data)})


async def known_skills(site: Site, names: Sequence[str]) -> tuple[str, ...]:
    wanted = tuple(dict.fromkeys(name.strip().lower() for name in names))
    known = (await asyncio.to_thread(load, site)).skills if wanted else {}
    if missing := [name for name in wanted if name not in known]:
        raise BadRequestError(f"There is no skill {missing[0][:100]!r}. `talaria skills list` shows them.")
    return wanted
