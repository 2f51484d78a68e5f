"""The interface to files and commands that every backend implements, and what the paths in it are."""
