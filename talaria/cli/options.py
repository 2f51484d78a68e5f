"""The options that several subcommands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class ModeName(StrEnum):
    PLAN = "plan"
    ASK = "ask"
    AUTO = "auto"
    FULL = "full"


class Level(StrEnum):
    DEFAULT = "default"
    OFF = "off"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    MAX = "max"


Thinking = Annotated[Level | None, typer.Option(case_sensitive=False, help="How much the model thinks.")]
Role = Annotated[str | None, typer.Option(metavar="NAME", help="The role that a new session starts in.")]
Resume = Annotated[bool, typer.Option("--continue", "-c", help="Go on with this folder's last session.")]
SessionId = Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session.")]
Model = Annotated[str | None, typer.Option(metavar="PROVIDER/NAME", help="The model to use.")]
Mode = Annotated[ModeName | None, typer.Option(case_sensitive=False, help="What may happen unasked.")]
Backend = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where to work: local, docker, ssh or apptainer.")
]
Folder = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where. By default here.")]
Crew = Annotated[str | None, typer.Option(metavar="NAME", help="The crew that does it.")]
Skills = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A skill to follow.")]
Deliver = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH|URL|APP:CHAT", help="A file, folder, webhook or conversation for the result."),
]


def chosen_options(
    model: str | None,
    mode: ModeName | None,
    backend: str | None,
    thinking: Level | None = None,
    role: str | None = None,
) -> dict[str, str]:
    given = {
        "model": model,
        "mode": mode,
        "thinking": thinking,
        "role": role and role.strip().lower(),
        "backend": backend and backend.strip().lower(),
    }
    return {name: str(value) for name, value in given.items() if value}
