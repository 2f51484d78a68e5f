"""Says what a job is to do, and checks all that can be checked before it runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.base.errors import BadRequestError
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import check_skill_names
from agent.services.jobs.delivery import checked_target
from agent.session.job_specs import prompt_for
from sessions.ledger.values import Resource
from sessions.stores.jobs import JobSpec

if TYPE_CHECKING:
    from agent.host.host import Host


async def build_job_spec(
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
        crew = (await host.roles.library(loaded, options.cwd)).crew(crew.strip().lower()).name
    site = SkillLocations(host.home, host.environ, Path(options.cwd), loaded.is_trusted, loaded.settings)
    prompt = prompt_for(f"/crew {crew} {task}" if crew and task.strip() else task, data)
    prompt = prompt.model_copy(update={"skills": await check_skill_names(site, skills)})
    targets = [await checked_target(host, target, options.cwd) for target in deliver]
    return JobSpec(options=options, prompt=prompt, deliver=tuple(dict.fromkeys(targets)))
