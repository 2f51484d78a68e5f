"""Finds out which files a command changed, and tells its changes from the user's."""
