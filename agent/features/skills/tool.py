"""The skill tool."""

import asyncio
from collections.abc import Callable
from functools import partial

from pydantic import Field

from agent.features.skills import prompt_text
from agent.features.skills.document import MAX_FILE_BYTES, normalize_name
from agent.features.skills.folders import SkillLocations
from agent.features.skills.library import Skill, SkillLibrary
from tools.base.encoding_detection import decode_text
from tools.base.errors import ToolError
from tools.contract.outcome import ToolOutcome
from tools.contract.tool import Parameters, Tool, ToolAction, ToolCard, ToolContext


class LoadSkill(Parameters):
    name: str = Field(description="Or words to search for")
    file: str | None = Field(None, description="One of its other files, if read_file cannot reach them")


def skill_tool(site: Callable[[], SkillLocations], library: Callable[[], SkillLibrary]) -> Tool[LoadSkill]:
    async def prepare(call: LoadSkill, context: ToolContext) -> ToolAction:
        if (skill := library().skills.get(normalize_name(call.name))) is None:
            work, title = partial(_search, library(), call.name), f"Find a skill for {call.name[:100]}"
        elif not skill.document.is_for_model:
            raise ToolError(f"Only the user can start {skill.name}, as /{skill.name}.")
        elif call.file:
            work = partial(_read, skill, call.file, site(), library())
            title = f"Read {call.file[:100]} of the skill {skill.name}"
        else:
            work, title = partial(_load, skill, site(), context), f"Load the skill {skill.name}"
        return ToolAction(ToolCard(title, "read"), (), partial(asyncio.to_thread, work))

    return Tool("skill", "Load a skill's instructions.", LoadSkill, prepare, parallel=True)


def _search(library: SkillLibrary, query: str) -> ToolOutcome:
    if found := prompt_text.matches(library.for_model(), query):
        return ToolOutcome("\n".join(["No skill has that name. These may fit:", *found]))
    return ToolOutcome("No skill has that name, or any of those words in its description.", ok=False)


def _load(skill: Skill, site: SkillLocations, context: ToolContext) -> ToolOutcome:
    text = prompt_text.text_of(skill, site.path_classifier(), is_local=context.workspace.is_local)
    return ToolOutcome(text, display=f"From {skill.path}", skills=(skill.name,))


def _read(skill: Skill, name: str, site: SkillLocations, library: SkillLibrary) -> ToolOutcome:
    name = name.removeprefix(f"{skill.folder}/").removeprefix("./")
    if name not in prompt_text.files_of(skill, site.path_classifier()):
        raise ToolError(f"The skill has no file {name[:200]!r}. Loading it lists its files.")
    if not any(map((path := skill.folder / name).is_relative_to, library.readable_paths)):
        raise ToolError(f"{path} lies outside the skills folders. Use read_file, which asks the user.")
    if path.stat().st_size > MAX_FILE_BYTES or (text := decode_text(path.read_bytes())) is None:
        raise ToolError(f"{name} is not a text file of up to {MAX_FILE_BYTES:,} bytes.")
    return ToolOutcome(text.encode(errors="replace").decode(), display=f"From {path}", skills=(skill.name,))
