"""Races ACP agents against one scripted model."""
