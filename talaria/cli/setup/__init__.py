"""`talaria setup`."""
