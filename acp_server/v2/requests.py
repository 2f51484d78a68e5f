"""The requests that differ from version 1. The Python SDK's own models of them lag behind the draft."""

import os
from typing import Annotated, Any, Literal

from acp import schema
from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic.alias_generators import to_camel

from acp_server.transport import Json


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Initialize(_Model):
    protocol_version: int = Field(le=65535)
    info: schema.Implementation
    capabilities: Any = None  # what cannot be read counts as not offered

    def offers(self, group: str, name: str) -> bool:
        found = self.capabilities
        for key in (group, name):
            found = found.get(key) if isinstance(found, dict) else None
        return isinstance(found, dict)


class McpOverHttp(_Model):
    type: Literal["http"]
    name: str
    url: str
    headers: list[schema.HttpHeader] | None = None


class McpOverStdio(_Model):
    type: Literal["stdio"]
    name: str
    command: str
    args: list[str] | None = None
    env: list[schema.EnvVariable] | None = None

    @field_validator("command")
    @classmethod
    def _absolute(cls, command: str) -> str:
        if not os.path.isabs(command):
            raise ValueError("it is not an absolute path")
        return command


McpServer = Annotated[McpOverHttp | McpOverStdio, Field(discriminator="type")]


class NewSession(_Model):
    cwd: str
    additional_directories: list[str] | None = None
    mcp_servers: list[McpServer] | None = None
    system_prompt: schema.SystemPrompt | None = None
    field_meta: Json | None = Field(None, alias="_meta")

    @field_validator("mcp_servers")
    @classmethod
    def _unique(cls, servers: list[McpServer] | None) -> list[McpServer] | None:
        if servers and len({server.name for server in servers}) < len(servers):
            raise ValueError("two servers have the same name")
        return servers


class ReplayFrom(_Model):
    type: Literal["start"]


class ResumeSession(NewSession):
    session_id: str
    replay_from: ReplayFrom | None = None


class SetConfigOption(_Model):
    session_id: str
    config_id: str
    type: Literal["id"]
    value: str


class Prompt(schema.PromptRequest):
    idempotency_key: str | None = Field(None, alias="idempotencyKey", min_length=1, max_length=255)
