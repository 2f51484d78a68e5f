"""Keeping what the agent replaces, so that it can be put back."""
