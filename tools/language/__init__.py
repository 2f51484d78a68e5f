"""Talaria as a client of language servers."""
