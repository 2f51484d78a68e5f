"""Guided tool calls: the server holds each reply to a schema of the calls that make sense now."""
