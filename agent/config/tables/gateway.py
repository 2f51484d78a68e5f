"""The [gateway] tables of the settings, one for each chat app."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sessions.ledger.values import Mode
from tools.base.setting_types import ABSOLUTE_PATH, ANY_CASE

BUILT_IN_APPS = ("telegram", "discord", "slack", "matrix", "email")
APP_NAME_PATTERN = r"[a-z][a-z0-9_-]{1,39}"  # one letter and a colon would be a drive


def _ids(given: Any) -> Any:
    """Some platforms' are numbers."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [str(each).strip() if type(each) in (int, str) else each for each in listed]


class AppSettings(BaseModel):
    """Any other key is the adapter's."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    folder: Annotated[str, ABSOLUTE_PATH]
    allow: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_ids)] = ()
    mode: Annotated[Mode, ANY_CASE] | None = None
    model: str | None = None
    speak: bool = False

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, given: Any) -> Any:
        if not isinstance(given, dict | AppSettings):
            raise ValueError("put it in an app's own table, such as [gateway.telegram]")
        return given


class GatewaySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    __pydantic_extra__: dict[str, AppSettings] = Field(init=False)

    @model_validator(mode="after")
    def _addresses_in_lower_case(self) -> Self:
        """As a mail's sender is given."""
        if email := self.apps.get("email"):
            self.apps["email"] = email.model_copy(update={"allow": tuple(map(str.lower, email.allow))})
        return self

    @property
    def apps(self) -> dict[str, AppSettings]:
        return self.__pydantic_extra__


def token_variable(app: str) -> str:
    return f"TALARIA_{app.upper().replace('-', '_')}_TOKEN"


def is_token_variable(variable: str) -> bool:
    return bool(re.fullmatch(r"TALARIA_\w+_TOKEN", variable))


def parse_chat_target(target: str) -> tuple[str, str] | None:
    """The app and the conversation, if a job's result is to go to NAME:CONVERSATION."""
    match = re.fullmatch(rf"(?is)({APP_NAME_PATTERN}):(?!//)(.*)", target)
    return (match[1].lower(), match[2]) if match else None
