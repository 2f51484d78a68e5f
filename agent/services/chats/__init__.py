"""What the gateway to chat apps shares with jobs and webhooks: message markup, delivery and email parsing."""
