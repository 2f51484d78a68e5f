"""What roles and crews are."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from sessions.ledger.values import Mode

_MOST_STEPS = 50


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _names(value: Any) -> Any:
    return re.findall(r"[^\s,;]+", value) if isinstance(value, str) else value


def _json(value: Any) -> Any:
    try:
        return json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, RecursionError) as error:  # as for a date, which YAML has and JSON lacks
        raise ValueError(str(error)) from error


Name = Annotated[str, BeforeValidator(_lower), Field(pattern=r"^\w[\w-]{0,39}$")]


class _Definition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: Name = "agent"
    description: str = ""
    prompt: str = ""

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return {str(key).lower(): value for key, value in given.items()} if isinstance(given, dict) else given


class Role(_Definition):
    """What is None is as the parent has it."""

    model: str | None = None  # or a model role
    tools: Annotated[tuple[Annotated[str, BeforeValidator(_lower)], ...], BeforeValidator(_names)] | None = (
        None
    )
    mode: Annotated[Mode, BeforeValidator(_lower)] | None = None  # the loosest that it may have
    max_tokens: PositiveInt | None = None
    max_iterations: PositiveInt | None = None
    result_schema: Annotated[dict[str, Any], BeforeValidator(_json)] | None = Field(None, alias="schema")

    def instructions(self) -> str:
        wanted = f"Your last reply must be JSON alone, and fit this schema:\n{json.dumps(self.result_schema)}"
        return "\n\n".join(filter(None, [self.prompt, wanted * bool(self.result_schema)]))


class CrewStep(Role):
    """One stage of a crew. What it sets takes the place of what its `role` does, but prompts are joined."""

    role: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"role": given} if isinstance(given, str) else given

    def applied_to(self, role: Role) -> Role:
        own = {key: getattr(self, key) for key in self.model_fields_set - {"role"}}
        return role.model_copy(update={**own, "prompt": f"{role.prompt}\n\n{self.prompt}".strip()})


class CrewFile(_Definition):
    steps: tuple[CrewStep, ...] = Field((), max_length=_MOST_STEPS)
    router: CrewStep | None = None
    specialists: tuple[CrewStep, ...] = Field((), max_length=_MOST_STEPS)
    synthesis: CrewStep | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.steps) == bool(self.specialists) or (self.steps and (self.router or self.synthesis)):
            raise ValueError("a crew has either steps, or specialists with an optional router and synthesis")
        return self


class Crew(_Definition):
    """With `specialists`, its `steps` are the router and the synthesis."""

    steps: tuple[Role, ...]
    specialists: tuple[Role, ...] = ()
