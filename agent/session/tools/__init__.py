"""The tools that act on the session itself, and not on the workspace."""
