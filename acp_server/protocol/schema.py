"""The requests of ACP v1, with the fields that Talaria reads. The tests hold them to the SDK's models."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)


def own_meta(meta: object, name: str) -> str:
    """The text that a client has put at `_meta.talaria.NAME`, if any."""
    own = meta.get("talaria") if isinstance(meta, dict) else None
    found = own.get(name) if isinstance(own, dict) else None
    return found if isinstance(found, str) else ""


def _version(given: Any) -> Any:
    """Early clients sent a date or a dotted number."""
    with suppress(TypeError, ValueError, OverflowError):
        return int(given)
    return 1


# ACP has a field that cannot be read count as absent, where it is not vital.
_Optional = Annotated[str | None, BeforeValidator(lambda given: given if isinstance(given, str) else None)]


class Introduction(Model):
    """`initialize`, in any version."""

    model_config = ConfigDict(extra="allow")

    def offer(self, *keys: str) -> object:
        """What the client has put at this place in the request, or None."""
        found: object = self.model_extra
        for key in keys:
            found = found.get(key) if isinstance(found, dict) else None
        return found

    def offers(self, *keys: str) -> bool:
        return isinstance(self.offer(*keys), dict)


class InitializeRequest(Introduction):
    protocol_version: Annotated[int, BeforeValidator(_version), Field(ge=0, le=65535)]


class AuthenticateRequest(Model):
    method_id: str


class LogoutRequest(Model):
    pass


class TextContentBlock(Model):
    type: Literal["text"] = "text"
    text: str


class ImageContentBlock(Model):
    type: Literal["image", "audio"] = "image"
    data: str
    mime_type: str


class ResourceContentBlock(Model):
    type: Literal["resource_link"] = "resource_link"
    uri: str
    name: str


class TextResourceContents(Model):
    uri: str
    text: str


class BlobResourceContents(Model):
    uri: str
    blob: str
    mime_type: _Optional = None


class EmbeddedResourceContentBlock(Model):
    type: Literal["resource"] = "resource"
    resource: TextResourceContents | BlobResourceContents


ContentBlock = Annotated[
    TextContentBlock | ImageContentBlock | ResourceContentBlock | EmbeddedResourceContentBlock,
    Field(discriminator="type"),
]


class SystemPrompt(Model):
    mode: str
    content: list[ContentBlock]


class NamedValue(Model):
    """A header or a variable."""

    name: str
    value: str


class McpServer(Model):
    """One that lacks what its type needs is named to the user, and the session opens without it."""

    type: str | None = None
    name: str
    command: str | None = None
    args: list[str] | None = None
    env: list[NamedValue] | None = None
    url: str | None = None
    headers: list[NamedValue] | None = None


class Opening(Model):
    """A request that opens a session, new or stored."""

    cwd: str
    additional_directories: list[str] | None = None
    mcp_servers: Sequence[McpServer] | None = None
    system_prompt: SystemPrompt | None = None
    field_meta: Any = Field(None, alias="_meta")


class NewSessionRequest(Opening):
    mcp_servers: Sequence[McpServer]


class LoadSessionRequest(NewSessionRequest):
    session_id: str


class ResumeSessionRequest(Opening):
    session_id: str


class ForkSessionRequest(ResumeSessionRequest):
    cursor_id: str | None = None


class ListSessionsRequest(Model):
    cwd: str | None = None
    cursor: str | None = None


class AboutSession(Model):
    """A close, a delete or a cancel."""

    session_id: str


class DidSaveDocumentNotification(AboutSession):
    uri: str


class SetSessionModeRequest(AboutSession):
    mode_id: str


class SetSessionConfigOptionSelectRequest(AboutSession):
    config_id: str
    value: str


class PromptRequest(AboutSession):
    prompt: list[ContentBlock]
    field_meta: Any = Field(None, alias="_meta")
