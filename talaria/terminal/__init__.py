"""What commands share at a terminal: output, input, approvals and exit codes."""
