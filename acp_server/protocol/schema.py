"""The requests of ACP v1, with the fields that Talaria reads. The tests hold them to the SDK's models."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel


class AcpModel(BaseModel):
    """The base of the models below, whose fields are in camelCase on the wire."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)


def talaria_meta(meta: object, name: str) -> str:
    """The text that a client has put at `talaria.NAME` in a message's `_meta`, or "" if there is none."""
    ours = meta.get("talaria") if isinstance(meta, dict) else None
    value = ours.get(name) if isinstance(ours, dict) else None
    return value if isinstance(value, str) else ""


def _version_number(given: Any) -> Any:
    """Early clients sent a date or a dotted number as the protocol's version. That counts as version 1."""
    with suppress(TypeError, ValueError, OverflowError):
        return int(given)
    return 1


def _string_or_none(given: object) -> str | None:
    return given if isinstance(given, str) else None


# ACP says that a field which is not vital counts as absent if it cannot be read.
_LenientString = Annotated[str | None, BeforeValidator(_string_or_none)]


class BaseInitializeRequest(AcpModel):
    """`initialize`, in any version. Capabilities are not validated, so that an odd one refuses nothing."""

    model_config = ConfigDict(extra="allow")

    def value_at(self, *keys: str) -> object:
        """What the client has put at this path of keys in the request, or None."""
        value: object = self.model_extra
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def has_object_at(self, *keys: str) -> bool:
        """Whether there is a JSON object at this path of keys, which is how ACP offers most capabilities."""
        return isinstance(self.value_at(*keys), dict)


class InitializeRequest(BaseInitializeRequest):
    protocol_version: Annotated[int, BeforeValidator(_version_number), Field(ge=0, le=65535)]


class AuthenticateRequest(AcpModel):
    method_id: str


class LogoutRequest(AcpModel):
    pass


class TextContentBlock(AcpModel):
    type: Literal["text"] = "text"
    text: str


class ImageContentBlock(AcpModel):
    type: Literal["image", "audio"] = "image"
    data: str
    mime_type: str


class ResourceContentBlock(AcpModel):
    type: Literal["resource_link"] = "resource_link"
    uri: str
    name: str


class TextResourceContents(AcpModel):
    uri: str
    text: str


class BlobResourceContents(AcpModel):
    uri: str
    blob: str
    mime_type: _LenientString = None


class EmbeddedResourceContentBlock(AcpModel):
    type: Literal["resource"] = "resource"
    resource: TextResourceContents | BlobResourceContents


ContentBlock = Annotated[
    TextContentBlock | ImageContentBlock | ResourceContentBlock | EmbeddedResourceContentBlock,
    Field(discriminator="type"),
]


class ClientSystemPrompt(AcpModel):
    mode: str
    content: list[ContentBlock]


class NamedValue(AcpModel):
    """An HTTP header or an environment variable."""

    name: str
    value: str


class EditorMcpServer(AcpModel):
    """An MCP server that the client declares.

    If it lacks a field that its type needs, the user is told, and the session opens without the server.
    """

    type: str | None = None
    name: str
    command: str | None = None
    args: list[str] | None = None
    env: list[NamedValue] | None = None
    url: str | None = None
    headers: list[NamedValue] | None = None


class OpenSessionRequest(AcpModel):
    """A request that opens a session, new or stored."""

    cwd: str
    additional_directories: list[str] | None = None
    mcp_servers: Sequence[EditorMcpServer] | None = None
    system_prompt: ClientSystemPrompt | None = None
    field_meta: Any = Field(None, alias="_meta")


class NewSessionRequest(OpenSessionRequest):
    mcp_servers: Sequence[EditorMcpServer]


class LoadSessionRequest(NewSessionRequest):
    session_id: str


class ResumeSessionRequest(OpenSessionRequest):
    session_id: str


class ForkSessionRequest(ResumeSessionRequest):
    cursor_id: str | None = None


class ListSessionsRequest(AcpModel):
    cwd: str | None = None
    cursor: str | None = None


class SessionRequest(AcpModel):
    """A message about one session. Close, delete and cancel have no other fields."""

    session_id: str


class DidSaveDocumentNotification(SessionRequest):
    uri: str


class SetSessionModeRequest(SessionRequest):
    mode_id: str


class SetSessionConfigOptionSelectRequest(SessionRequest):
    config_id: str
    value: str


class PromptRequest(SessionRequest):
    prompt: list[ContentBlock]
    field_meta: Any = Field(None, alias="_meta")
