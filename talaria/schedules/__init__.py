"""`talaria schedules`."""
