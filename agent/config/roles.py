"""The definitions of roles and crews, as their files give them.

A role is a prompt with a choice of model, tools and limits. A crew is several roles that work on one task.
"""

import json
import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from sessions.ledger.values import Mode

_MAX_CREW_STEPS = 50


def _to_lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _split_names(value: Any) -> Any:
    """Accept a text such as "read_file, search" in place of a list."""
    return re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value


def _to_json_value(value: Any) -> Any:
    """Parse a text as JSON, or check that any other value can be written as JSON."""
    try:
        text = value if isinstance(value, str) else json.dumps(value)
        return json.loads(text)
    except (TypeError, RecursionError) as error:  # For example, YAML has dates and JSON does not.
        raise ValueError(str(error)) from error


_LOWER_CASE = BeforeValidator(_to_lower_case)
_RoleName = Annotated[str, _LOWER_CASE, Field(pattern=r"^\w[\w-]{0,39}$")]
_ToolNames = Annotated[tuple[Annotated[str, _LOWER_CASE], ...], BeforeValidator(_split_names)]
_JsonSchema = Annotated[dict[str, Any], BeforeValidator(_to_json_value)]


class _Definition(BaseModel):
    """The fields that roles and crews have in common."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: _RoleName = "agent"
    description: str = ""
    prompt: str = ""

    @model_validator(mode="before")
    @classmethod
    def _lower_case_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {str(key).lower(): value for key, value in fields.items()}


class Role(_Definition):
    """A field that is None is inherited from the parent session."""

    model: str | None = None  # A model's name, or a model role such as "fast".
    tools: _ToolNames | None = None
    mode: Annotated[Mode, _LOWER_CASE] | None = None  # The loosest mode that the role may have.
    max_tokens: PositiveInt | None = None
    max_iterations: PositiveInt | None = None
    result_schema: _JsonSchema | None = Field(None, alias="schema")

    def instructions(self) -> str:
        """Return what the model is told of the role: its prompt, and the schema of its result, if any."""
        parts = [self.prompt] if self.prompt else []
        if self.result_schema:
            schema = json.dumps(self.result_schema)
            parts.append(f"Your last reply must be JSON alone, and fit this schema:\n{schema}")
        return "\n\n".join(parts)


class CrewStep(Role):
    """One step of a crew, which may be based on a named role."""

    role: _RoleName | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_role_name(cls, step: Any) -> Any:
        return {"role": step} if isinstance(step, str) else step

    def applied_to(self, role: Role) -> Role:
        """Return `role` with the fields that this step sets. The two prompts are joined."""
        overrides = {key: getattr(self, key) for key in self.model_fields_set - {"role"}}
        overrides["prompt"] = f"{role.prompt}\n\n{self.prompt}".strip()
        return role.model_copy(update=overrides)


class CrewFile(_Definition):
    """A crew as it is written, before the roles that it names have been looked up."""

    steps: tuple[CrewStep, ...] = Field((), max_length=_MAX_CREW_STEPS)
    router: CrewStep | None = None
    specialists: tuple[CrewStep, ...] = Field((), max_length=_MAX_CREW_STEPS)
    synthesis: CrewStep | None = None

    @model_validator(mode="after")
    def _require_steps_or_specialists(self) -> Self:
        has_only_steps = self.steps and not (self.specialists or self.router or self.synthesis)
        has_only_specialists = self.specialists and not self.steps
        if not (has_only_steps or has_only_specialists):
            raise ValueError("a crew has either steps, or specialists with an optional router and synthesis")
        return self


class Crew(_Definition):
    """A crew that is ready to run. If it has `specialists`, its `steps` are the router and the synthesis."""

    steps: tuple[Role, ...]
    specialists: tuple[Role, ...] = ()
