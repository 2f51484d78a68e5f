"""Indexing of sessions for full-text search."""
