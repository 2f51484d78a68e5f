"""A session's optional abilities. Each is one folder, and imports no other."""
