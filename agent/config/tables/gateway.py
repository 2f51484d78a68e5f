"""The `[gateway.NAME]` tables of the settings, one for each chat app."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sessions.ledger.values import Mode
from tools.base.setting_types import ABSOLUTE_PATH, ANY_CASE

BUILT_IN_APPS = ("telegram", "discord", "slack", "matrix", "email")
# A name has at least two characters, since one letter and a colon would be a Windows drive.
APP_NAME_PATTERN = r"[a-z][a-z0-9_-]{1,39}"


def _to_user_ids(value: Any) -> Any:
    """Accept one id or a list of them, and turn the numbers that some platforms use into text."""
    user_ids = value if isinstance(value, list | tuple) else [value]
    return [str(user_id).strip() if type(user_id) in (int, str) else user_id for user_id in user_ids]


_UserIds = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_to_user_ids)]


class AppSettings(BaseModel):
    """One chat app's table. Any key that is not declared here is passed on to the app's adapter."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    folder: Annotated[str, ABSOLUTE_PATH]
    """The folder in which new sessions work. The path must be absolute or begin with `~`."""

    allow: _UserIds = ()
    """The ids of users who are admitted without pairing."""

    mode: Annotated[Mode, ANY_CASE] | None = None
    """The approval mode for new sessions. By default it is your usual one."""

    model: str | None = None
    """The model for new sessions. By default it is your usual one."""

    speak: bool = False
    """Whether the model's replies are also sent as speech."""

    @model_validator(mode="before")
    @classmethod
    def _require_table(cls, value: Any) -> Any:
        if not isinstance(value, dict | AppSettings):
            raise ValueError("put it in an app's own table, such as [gateway.telegram]")
        return value


class GatewaySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    __pydantic_extra__: dict[str, AppSettings] = Field(init=False)

    @model_validator(mode="after")
    def _lower_case_email_addresses(self) -> Self:
        """Put the allowed addresses in lower case, as a mail's sender is when they are compared."""
        if email := self.apps.get("email"):
            self.apps["email"] = email.model_copy(update={"allow": tuple(map(str.lower, email.allow))})
        return self

    @property
    def apps(self) -> dict[str, AppSettings]:
        return self.__pydantic_extra__


def token_variable(app: str) -> str:
    """Name the environment variable that holds the secret of a chat app."""
    return f"TALARIA_{app.upper().replace('-', '_')}_TOKEN"


def is_token_variable(variable: str) -> bool:
    return bool(re.fullmatch(r"TALARIA_\w+_TOKEN", variable))


def parse_chat_target(target: str) -> tuple[str, str] | None:
    """Split a delivery target such as "telegram:123" into app and conversation. A URL or path gives None."""
    match = re.fullmatch(rf"(?is)({APP_NAME_PATTERN}):(?!//)(.*)", target)
    return (match[1].lower(), match[2]) if match else None
