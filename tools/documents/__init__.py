"""Reads, edits and saves text files as the user sees them, with the editor's unsaved text included."""
