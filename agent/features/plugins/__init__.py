"""Plugins and hooks: the API that plugins use, loading them, and running their code in a session."""
