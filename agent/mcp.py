"""A session's MCP servers."""

from agent.feature import Feature


class Mcp(Feature):
    pass
