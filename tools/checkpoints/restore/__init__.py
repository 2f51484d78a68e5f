"""Puts files back as they were, for undo, redo and the merging of a subagent's work."""
