"""The workspaces in which files are kept and commands run: local, in a container, or on another machine."""
