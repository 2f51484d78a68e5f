"""What the user lets the agent remember."""
