"""Receives signed webhook requests, and stores them in the inbox."""
