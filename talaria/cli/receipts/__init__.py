"""`talaria receipts`."""
