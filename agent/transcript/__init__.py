"""A session's entries in memory, the events that show them, and the interface of a front end."""
