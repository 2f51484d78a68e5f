"""What the gateway to chat apps shares with plugins, jobs and the settings."""
