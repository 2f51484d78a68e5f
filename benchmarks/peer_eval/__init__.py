"""Runs a peer agent on a suite of `talaria eval`."""
