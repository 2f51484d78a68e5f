"""`talaria approvals`."""
