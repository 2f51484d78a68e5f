"""What a session's tools work with: the workspace, the gate, checkpoints and git."""
