"""What uses a host: jobs, the inbox, chat deliveries, shared sessions and trajectories."""
