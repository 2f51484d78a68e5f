"""Builds a job's specification, and checks all that can be checked before it runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent.base.errors import BadRequestError
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import check_skill_names
from agent.services.jobs.delivery import validate_target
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
    **option_fields: Any,
) -> JobSpec:
    """Check what was asked for, and return the job's specification. Raises BadRequestError.

    `task` is the user's own words, and `data` is untrusted attachments.
    `option_fields` holds fields of `Options`.
    """
    if crew and (option_fields.get("role") or skills):
        raise BadRequestError("A crew's steps have their own roles and skills. Give the crew alone.")

    options, loaded = await host.options_for(cwd, needs_model=False, **option_fields)
    if crew:
        library = await host.roles.library(loaded, options.cwd)
        crew = library.crew(crew.strip().lower()).name

    skill_locations = SkillLocations(
        host.home, host.environ, Path(options.cwd), loaded.is_trusted, loaded.settings
    )
    prompt = prompt_for(f"/crew {crew} {task}" if crew and task.strip() else task, data)
    prompt = prompt.model_copy(update={"skills": await check_skill_names(skill_locations, skills)})

    targets = [await validate_target(host, target, options.cwd) for target in deliver]
    return JobSpec(options=options, prompt=prompt, deliver=tuple(dict.fromkeys(targets)))
