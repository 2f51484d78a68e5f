"""Repairs a tool call whose meaning is plain. Whatever is in doubt is left for the tool to refuse."""
