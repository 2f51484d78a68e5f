"""Plugins and hooks."""
