"""Deciding what may run unasked."""
