"""Connects a session to its MCP servers, and gives it their tools and prompts."""
