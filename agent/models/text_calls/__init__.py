"""Finds the tool calls and the thinking that a model has written in its text, where its server has not."""
