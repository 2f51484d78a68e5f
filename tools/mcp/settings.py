"""The settings of one MCP server: the program to run, or the URL to connect to."""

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

# It matches ${NAME} or ${NAME:-default}. The groups are the name and the default.
VARIABLE_PATTERN = r"\$\{(\w+)(?::-([^}]*))?\}"

_LOOPBACK_HOST = r"localhost|127(\.\d+){3}|::1"
_HEADER_NAME = r"(?a)[\w!#$%&'*+.^`|~-]+"  # These are the characters of a "token" in HTTP.
_NOT_PRINTABLE_ASCII = r"[^ -~]"
_ENV_NAME = r"[^=\x00]+"


def _normalize_transport(value: object) -> str:
    """Accept other agents' spellings of "http", such as "streamable-http" and "streamableHttp"."""
    return re.sub(r"^streamable[-_]?", "", str(value).strip().lower())


def _scalar_to_text(value: object) -> object:
    """Accept a number or a boolean where text is wanted, as in `PORT = 8080` or `DEBUG = true`."""
    return str(value).lower() if isinstance(value, int | float) else value


_Text = Annotated[str, BeforeValidator(_scalar_to_text), Field(pattern=r"^[^\x00]*$")]


class OAuthClient(BaseModel):
    """A client that the user has registered, for an authorization server at which Talaria cannot."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    issuer: str
    client_id: str
    client_secret: str | None = Field(None, repr=False)
    redirect_uri: str


class McpServerSettings(BaseModel):
    """An `[mcp_servers.NAME]` table of the settings, or a server from .mcp.json or the editor."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    type: Annotated[Transport, BeforeValidator(_normalize_transport)] | None = None
    command: Annotated[_Text, AfterValidator(str.strip)] = ""
    args: tuple[_Text, ...] = Field((), repr=False)
    env: dict[str, _Text] = Field({}, repr=False)
    cwd: _Text = ""
    url: _Text = Field("", repr=False)
    headers: dict[str, _Text] = Field({}, repr=False)
    oauth: OAuthClient | None = None
    enabled: bool = True
    start_timeout_s: PositiveFloat = 60
    timeout_s: PositiveFloat = 120  # How long the server may be silent during a call.

    @property
    def transport(self) -> Transport:
        """The `type` if it is given, and otherwise what the command or the URL suggests."""
        if self.type:
            return self.type
        if self.command:
            return "stdio"
        url_without_query = self.url.partition("?")[0]
        return "sse" if url_without_query.rstrip("/").endswith("/sse") else "http"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def is_local(self) -> bool:
        """Whether the server runs on this machine."""
        return bool(self.command or re.fullmatch(_LOOPBACK_HOST, self.host))

    @property
    def location(self) -> str:
        """The program, or the host and port. Arguments and the rest of the URL often hold a key."""
        return self.command or urlsplit(self.url).netloc.rpartition("@")[2]

    @model_validator(mode="after")
    def _validate_if_enabled(self) -> Self:
        if self.enabled:
            self._check_command_or_url()
            self._check_headers_and_env()
        return self

    def _check_command_or_url(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if bool(self.command) != (self.transport == "stdio"):
            raise ValueError(f"the type {self.type} needs a {'url' if self.command else 'command'}")
        # A URL with variables is checked once they have been filled in.
        if self.url and not re.search(VARIABLE_PATTERN, self.url) and not _is_http_url(self.url):
            raise ValueError("url is not an address that begins with http:// or https://")

    def _check_headers_and_env(self) -> None:
        for name, value in self.headers.items():
            if not re.fullmatch(_HEADER_NAME, name) or re.search(_NOT_PRINTABLE_ASCII, value.strip()):
                raise ValueError(f"the header {name!a} has a character that HTTP does not allow")
        for name in self.env:
            if not re.fullmatch(_ENV_NAME, name):
                raise ValueError(f"{name!a} cannot be the name of a variable")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
