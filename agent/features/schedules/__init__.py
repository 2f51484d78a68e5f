"""Schedules: reading when they are to run, and making their jobs."""
