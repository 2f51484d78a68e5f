"""The [webhooks] tables of the settings: routes, and the rules of each."""

import json
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    model_validator,
)

from agent.config.tables.gateway import parse_chat_target
from sessions.ledger.values import Mode
from tools.base.limits import MIB
from tools.base.setting_types import ABSOLUTE_PATH, ANY_CASE

WebhookKind = Literal["hmac", "github", "slack", "discord", "email", "mailgun"]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _patterns(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:  # TOML reads a.b = 1 as a table in a table
            yield from _patterns(value, f"{prefix}{key}.")
        else:
            yield prefix + key, [json.dumps(v) if isinstance(v, int | float) else v for v in _listed(value)]


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise ValueError("a name is up to 40 ASCII letters, digits, _ and -")
    return name


_FLATTENED = BeforeValidator(lambda table: dict(_patterns(table)) if isinstance(table, dict) else table)
Name = Annotated[str, AfterValidator(_name)]
Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class WebhookRule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    event: Words = ("*",)
    match: Annotated[dict[str, tuple[str, ...]], _FLATTENED] = {}
    when: str = ""  # in plain words, for triage to judge
    ignore: bool = False
    prompt: str = ""
    cwd: Annotated[str, ABSOLUTE_PATH] = ""
    mode: Annotated[Mode, ANY_CASE] | None = None
    model: str | None = None
    backend: Annotated[str, ANY_CASE] | None = None
    role: str | None = None
    crew: str | None = None
    skills: Words = ()
    deliver: Words = ()

    @model_validator(mode="after")
    def _says_what_to_do(self) -> Self:
        if self.ignore == bool(self.prompt.strip()) or not (self.ignore or self.cwd):
            raise ValueError("a rule has either a prompt and a cwd, or ignore = true")
        return self

    def delivery_targets(self) -> list[str]:
        """To deliver to. A relative path begins at `cwd`, wherever the worker was started."""
        return [
            t if "://" in t or parse_chat_target(t) else os.path.join(self.cwd, os.path.expanduser(t))
            for t in self.deliver
        ]


class Webhook(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: Annotated[WebhookKind, ANY_CASE]
    secret_variable: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    signature_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    body_bytes: int = Field(MIB, ge=1, le=64 * MIB)
    per_minute: PositiveInt = 60
    keep: int = Field(1_000, ge=1, le=100_000)
    rules: dict[Name, WebhookRule] = {}

    @model_validator(mode="after")
    def _has_a_choice_of_header(self) -> Self:
        if self.signature_header and self.kind not in ("hmac", "email"):
            raise ValueError("signature_header is only for the kinds hmac and email")
        return self

    def secret_variable_for(self, name: str) -> str:
        """That holds the secret of the route `name`."""
        return self.secret_variable or f"TALARIA_WEBHOOK_SECRET_{name.upper().replace('-', '_')}"


Webhooks = dict[Name, Webhook]
