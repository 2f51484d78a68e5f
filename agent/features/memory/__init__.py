"""Long-term memory: facts that the user has approved, which later sessions are given."""
