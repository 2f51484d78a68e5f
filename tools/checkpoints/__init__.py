"""Checkpoints keep what the agent replaces in the workspace, so that undo can put it back."""
