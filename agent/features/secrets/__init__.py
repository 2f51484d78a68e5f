"""What the user and the model see of secret masking. The masking itself is in agent/runtime/secrets."""
