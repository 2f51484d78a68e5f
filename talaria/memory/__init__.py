"""`talaria memory`."""
