"""Talaria, a coding agent that editors launch over the Agent Client Protocol."""

__version__ = "0.1.0"
