"""`talaria policy`."""
