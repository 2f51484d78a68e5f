"""The `talaria` command line, with a module or a folder for each command.

In a folder, `arguments.py` declares the command, and imports the other modules only when it runs.
"""
