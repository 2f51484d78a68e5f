"""`talaria batch`."""
