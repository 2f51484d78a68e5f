"""The requests that differ from version 1. The Python SDK's own models of them lag behind the draft."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, field_validator

from acp_server.protocol import schema


class ClientInfo(schema.AcpModel):
    name: str
    version: str


class InitializeRequestV2(schema.BaseInitializeRequest):
    protocol_version: int = Field(le=65535)
    info: ClientInfo


class McpOverHttp(schema.EditorMcpServer):
    type: Literal["http"]
    url: str


class McpOverStdio(schema.EditorMcpServer):
    type: Literal["stdio"]
    command: str

    @field_validator("command")
    @classmethod
    def _require_absolute_path(cls, command: str) -> str:
        if not os.path.isabs(command):
            raise ValueError("it is not an absolute path")
        return command


McpServerV2 = Annotated[McpOverHttp | McpOverStdio, Field(discriminator="type")]


class NewSessionRequestV2(schema.OpenSessionRequest):
    mcp_servers: Sequence[McpServerV2] | None = None

    @field_validator("mcp_servers")
    @classmethod
    def _require_unique_names(cls, servers: Sequence[McpServerV2] | None) -> Sequence[McpServerV2] | None:
        if servers and len({server.name for server in servers}) < len(servers):
            raise ValueError("two servers have the same name")
        return servers


class ReplayFrom(schema.AcpModel):
    type: Literal["start"]


class ResumeSessionRequestV2(NewSessionRequestV2):
    session_id: str
    replay_from: ReplayFrom | None = None


class SetConfigOptionRequestV2(schema.SetSessionConfigOptionSelectRequest):
    type: Literal["id"]


class PromptRequestV2(schema.PromptRequest):
    idempotency_key: str | None = Field(None, min_length=1, max_length=255)
