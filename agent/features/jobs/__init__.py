"""A session's side of background jobs. The workers that run them are in agent/services/jobs."""
