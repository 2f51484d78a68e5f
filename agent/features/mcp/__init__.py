"""A session's MCP servers."""

from agent.features.mcp.feature import Mcp

__all__ = ["Mcp"]
