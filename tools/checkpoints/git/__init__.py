"""The state of the user's git repositories: reading it, and putting it back. Everything here blocks."""
