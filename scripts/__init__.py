"""Tools for working on Talaria, which `dev.py` runs. They are not installed with it."""
