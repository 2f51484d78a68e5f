"""The requests that differ from version 1. The Python SDK's own models of them lag behind the draft."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, field_validator

from acp_server.protocol import schema


class Implementation(schema.Model):
    name: str
    version: str


class Initialize(schema.Introduction):
    protocol_version: int = Field(le=65535)
    info: Implementation


class McpOverHttp(schema.McpServer):
    type: Literal["http"]
    url: str


class McpOverStdio(schema.McpServer):
    type: Literal["stdio"]
    command: str

    @field_validator("command")
    @classmethod
    def _absolute(cls, command: str) -> str:
        if not os.path.isabs(command):
            raise ValueError("it is not an absolute path")
        return command


McpServer = Annotated[McpOverHttp | McpOverStdio, Field(discriminator="type")]


class NewSession(schema.Opening):
    mcp_servers: Sequence[McpServer] | None = None

    @field_validator("mcp_servers")
    @classmethod
    def _unique(cls, servers: Sequence[McpServer] | None) -> Sequence[McpServer] | None:
        if servers and len({server.name for server in servers}) < len(servers):
            raise ValueError("two servers have the same name")
        return servers


class ReplayFrom(schema.Model):
    type: Literal["start"]


class ResumeSession(NewSession):
    session_id: str
    replay_from: ReplayFrom | None = None


class SetConfigOption(schema.SetSessionConfigOptionSelectRequest):
    type: Literal["id"]


class Prompt(schema.PromptRequest):
    idempotency_key: str | None = Field(None, min_length=1, max_length=255)
