"""Checks the edits of a session with language servers, and gives the model the code_intel tool."""
