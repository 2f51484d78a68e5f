"""The `[webhooks.NAME]` tables of the settings: routes, and the rules of each."""

import json
import os
import re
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


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _flatten_match_table(table: Any, prefix: str = "") -> Any:
    """Turn {"a": {"b": 1}}, which is how TOML reads `a.b = 1`, into {"a.b": ["1"]}."""
    if not isinstance(table, dict):
        return table
    patterns_by_path = {}
    for key, value in table.items():
        if isinstance(value, dict) and value:
            patterns_by_path.update(_flatten_match_table(value, f"{prefix}{key}."))
        else:
            patterns_by_path[prefix + key] = [_to_pattern(item) for item in _as_list(value)]
    return patterns_by_path


def _to_pattern(value: Any) -> Any:
    """Spell a number or a boolean as a JSON payload would."""
    return json.dumps(value) if isinstance(value, int | float) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
        raise ValueError("a name is up to 40 ASCII letters, digits, _ and -")
    return name


_RouteOrRuleName = Annotated[str, AfterValidator(_check_name)]
_OneOrMoreTexts = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class WebhookRule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    event: _OneOrMoreTexts = ("*",)
    """Patterns for the event's name, of which one must match. `*` stands for any text, and the case of A to Z
    is ignored.
    """

    match: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_flatten_match_table)] = {}
    """Patterns for fields of the payload, by dotted path, such as `match.sender.login = "*[bot]"`. Every
    field must match.
    """

    when: str = ""
    """A further condition in plain words, which a model judges."""

    ignore: bool = False
    """Whether a matching request is ignored. A rule has either this, or `prompt` and `cwd`."""

    prompt: str = ""
    """The job's task. The payload is attached to it."""

    cwd: Annotated[str, ABSOLUTE_PATH] = ""
    """The job's folder. The path must be absolute or begin with `~`."""

    mode: Annotated[Mode, ANY_CASE] | None = None
    """The job's approval mode. By default it is `ask`, or `plan` if that is your usual mode."""

    model: str | None = None
    """The job's model."""

    backend: Annotated[str, ANY_CASE] | None = None
    """The job's backend."""

    role: str | None = None
    """The role in which the job runs."""

    crew: str | None = None
    """The crew that does the job."""

    skills: _OneOrMoreTexts = ()
    """The skills that the job begins with."""

    deliver: _OneOrMoreTexts = ()
    """The files, URLs or chat conversations to which the result is sent. A relative path starts at `cwd`."""

    @model_validator(mode="after")
    def _require_job_or_ignore(self) -> Self:
        has_prompt = bool(self.prompt.strip())
        only_ignores = self.ignore and not has_prompt
        only_starts_job = not self.ignore and has_prompt and bool(self.cwd)
        if not (only_ignores or only_starts_job):
            raise ValueError("a rule has either a prompt and a cwd, or ignore = true")
        return self

    def delivery_targets(self) -> list[str]:
        """Return `deliver` with absolute paths. They start at `cwd`, wherever the worker was started."""
        targets = []
        for target in self.deliver:
            if "://" in target or parse_chat_target(target):
                targets.append(target)
            else:
                targets.append(os.path.join(self.cwd, os.path.expanduser(target)))
        return targets


class Webhook(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    kind: Annotated[WebhookKind, ANY_CASE]
    """Who sends the requests, which decides how their signature is checked."""

    secret_variable: str | None = Field(None, pattern=r"^[A-Za-z_]\w*$")
    """The environment variable that holds the signing secret, which wins over a stored one. By default it is
    `TALARIA_WEBHOOK_SECRET_NAME`, with the route's name in capitals and `_` for `-`.
    """

    signature_header: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]+$")
    """For the kinds `hmac` and `email`: the header in which the sender signs the body alone, without a
    timestamp.
    """

    body_bytes: int = Field(MIB, ge=1, le=64 * MIB)
    """The size of a request's body. A larger one gets status 413."""

    per_minute: PositiveInt = 60
    """How many requests are stored in a minute. Further ones get status 429."""

    keep: int = Field(1_000, ge=1, le=100_000)
    """How many inbox items are kept in each of the states `job`, `ignored` and `failed`. With this many
    unsorted, a request gets status 503.
    """

    rules: dict[_RouteOrRuleName, WebhookRule] = {}
    """What to do with a request to that route. Rules are tried in order, and the first that matches decides.
    A request that matches none is ignored.
    """

    @model_validator(mode="after")
    def _check_signature_header(self) -> Self:
        if self.signature_header and self.kind not in ("hmac", "email"):
            raise ValueError("signature_header is only for the kinds hmac and email")
        return self

    def secret_variable_for(self, name: str) -> str:
        """Name the environment variable that holds the secret of this route, which is called `name`."""
        return self.secret_variable or f"TALARIA_WEBHOOK_SECRET_{name.upper().replace('-', '_')}"


Webhooks = dict[_RouteOrRuleName, Webhook]
