"""`talaria serve`: the HTTP server for the dashboard, webhooks, and ACP clients that share one host."""
