"""Carries out the user's decisions on what waits for them: jobs' approvals, and proposals."""
