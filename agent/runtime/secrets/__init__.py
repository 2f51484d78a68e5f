"""Finds the secrets that a session may meet, and masks them in what it stores and sends."""
