"""`talaria skills`."""
