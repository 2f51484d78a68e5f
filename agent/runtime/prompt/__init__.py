"""Builds the system prompt, and the notes that keep the model up to date."""
