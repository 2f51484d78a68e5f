"""What webhooks bring in, and how it becomes jobs."""
