"""Surveys, which list the workspace's files before and after a command, and the rules for what they skip."""
