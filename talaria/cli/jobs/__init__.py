"""`talaria jobs`."""
