"""What is computed from stored entries: receipts, statistics, search, verification and exports."""
