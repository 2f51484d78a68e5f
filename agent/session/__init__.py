"""One open session, and the life of its turns."""
