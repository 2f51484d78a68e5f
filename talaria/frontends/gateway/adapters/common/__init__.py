"""Helpers that several chat adapters use."""
