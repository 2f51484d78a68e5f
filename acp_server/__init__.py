"""Talaria's side of the Agent Client Protocol (ACP). This is the only package that uses the ACP SDK."""
