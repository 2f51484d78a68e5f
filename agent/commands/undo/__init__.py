"""Undo and redo. Each moves the session's head to another branch, and takes back the changes in between."""
