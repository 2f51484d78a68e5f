"""Takes a shell command apart and lists the concerns about it. `assessment.py` is the way in."""
