"""`talaria gateway`."""
