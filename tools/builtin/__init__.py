"""The tools that a model calls to work on the workspace. registry.py lists them."""
