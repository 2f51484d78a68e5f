"""A session's MCP servers."""

from agent.mcp.feature import Mcp

__all__ = ["Mcp"]
