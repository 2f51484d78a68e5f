"""The inbox of items that webhooks bring in, and the rules by which they become jobs."""
