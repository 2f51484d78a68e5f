"""The parameters of the propose_skill tool."""

from pydantic import Field

from agent.features.skills.document import MAX_FILE_BYTES
from agent.features.skills.folders import Scope
from tools.contract.tool import Parameters


class SkillFile(Parameters):
    path: str = Field(description="Within the skill, as in scripts/check.py")
    content: str = Field(max_length=MAX_FILE_BYTES // 4)


class ProposeSkill(Parameters):
    name: str = Field(pattern=r"\w", max_length=64)
    description: str | None = Field(None, max_length=1024, description="What it does, and when to use it")
    body: str | None = Field(None, description="All of its instructions, in Markdown, with no front matter")
    files: list[SkillFile] = Field([], max_length=20, description="Scripts or references to add or replace")
    scope: Scope = Field("project", description="For a new skill. user means in every project")
