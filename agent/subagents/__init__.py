"""Subagents, the roles that they play, and crews of them."""
