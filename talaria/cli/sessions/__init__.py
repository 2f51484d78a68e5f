"""`talaria sessions`."""
