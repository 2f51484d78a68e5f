"""A session's MCP servers."""
