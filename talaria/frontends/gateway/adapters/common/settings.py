"""Validates the settings in an adapter's `[gateway.NAME]` table."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from agent.runtime.plugin_interfaces.chat_adapter import (
    ChatError,
    ChatSetup,
)

Model = TypeVar("Model", bound=BaseModel)

# https:// to any host, or http:// to this machine only, with an optional port and path.
_SAFE_SERVER_URL = re.compile(
    r"(https://[\w.-]+|http://(localhost|127(\.\d+){3}|\[::1\]))(:\d{1,5})?(/[\w./-]*)?"
)


def parse_adapter_settings(model: type[Model], setup: ChatSetup) -> Model:
    """Validate an adapter's settings. The error never repeats a value, which might be a misplaced secret."""
    try:
        return model.model_validate(dict(setup.settings))
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"])) or "its table"
            problems.append(f"{key}: {problem['msg']}")
        raise ChatError(f"Correct this chat app's settings in config.toml. {'; '.join(problems)}") from None


def _validate_server_url(url: str) -> str:
    """Refuse an address to which a token would travel unencrypted."""
    if not _SAFE_SERVER_URL.fullmatch(url):
        raise ValueError("give an https:// address, or an http:// one on this machine")
    return url.rstrip("/")


class _ServerSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    server: Annotated[str, AfterValidator(_validate_server_url)] = ""


def configured_server(setup: ChatSetup, default: str) -> str:
    """Return the URL of the platform's API, for an adapter whose only setting is `server`."""
    return parse_adapter_settings(_ServerSettings, setup).server or default
