"""How an MCP server is reached."""

from pydantic import BaseModel, ConfigDict


class McpServer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
