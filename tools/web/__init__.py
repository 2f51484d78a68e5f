"""Fetching, searching and browsing."""
