"""`talaria mcp`."""
