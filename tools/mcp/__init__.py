"""Talaria as a client of MCP (Model Context Protocol) servers. server.py is the place to start."""
