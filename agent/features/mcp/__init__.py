"""A session's MCP servers."""

from agent.features.mcp.feature import McpFeature

__all__ = ["Mcp"]
