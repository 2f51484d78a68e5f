"""Private copies of the workspace for subagents, and the merging of their changes."""
