"""Keeps secrets from models: in what a session stores for them, and in each request."""
