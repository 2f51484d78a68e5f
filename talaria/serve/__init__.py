"""`talaria serve`."""
