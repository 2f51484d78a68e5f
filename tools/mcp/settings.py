"""How an MCP server is reached."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    model_validator,
)

Transport = Literal["stdio", "http", "sse"]

VARIABLE = r"\$\{(\w+)(?::-([^}]*))?\}"


def _transport(value: object) -> str:
    return re.sub(r"^streamable[-_]?", "", str(value).strip().lower())


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


_Text = Annotated[str, BeforeValidator(_text), Field(pattern=r"^[^\x00]*$")]


class OAuthClient(BaseModel):
    """For an authorization server at which Talaria cannot register itself."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    issuer: str
    client_id: str
    client_secret: str | None = Field(None, repr=False)
    redirect_uri: str


class McpServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    type: Annotated[Transport, BeforeValidator(_transport)] | None = None
    command: Annotated[_Text, AfterValidator(str.strip)] = ""
    args: tuple[_Text, ...] = Field((), repr=False)
    env: dict[str, _Text] = Field({}, repr=False)
    cwd: _Text = ""
    url: _Text = Field("", repr=False)
    headers: dict[str, _Text] = Field({}, repr=False)
    oauth: OAuthClient | None = None
    enabled: bool = True
    start_timeout_s: PositiveFloat = 60
    timeout_s: PositiveFloat = 120  # of silence in a call

    @property
    def transport(self) -> Transport:
        is_sse = self.url.partition("?")[0].rstrip("/").endswith("/sse")
        return self.type or ("stdio" if self.command else "sse" if is_sse else "http")

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_local(self) -> bool:
        return bool(self.command or re.fullmatch(r"localhost|127(\.\d+){3}|::1", self.host))

    @property
    def where(self) -> str:
        """Without the arguments or the path, which often hold a key."""
        return self.command or urlsplit(self.url).netloc.rpartition("@")[2]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.enabled:
            return self
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if bool(self.command) != (self.transport == "stdio"):
            raise ValueError(f"the type {self.type} needs a {'url' if self.command else 'command'}")
        if self.url and not re.search(VARIABLE, self.url) and not _is_address(self.url):
            raise ValueError("url is not an address that begins with http:// or https://")
        for name, value in self.headers.items():
            if not re.fullmatch(r"(?a)[\w!#$%&'*+.^`|~-]+", name) or re.search(r"[^ -~]", value.strip()):
                raise ValueError(f"the header {name!a} has a character that HTTP does not allow")
        if name := next((ascii(name) for name in self.env if not re.fullmatch(r"[^=\x00]+", name)), ""):
            raise ValueError(f"{name} cannot be the name of a variable")
        return self


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
