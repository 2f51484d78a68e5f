"""Gives a session the tools that fetch pages, search the web and drive a browser."""
