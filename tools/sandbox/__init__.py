"""Confining commands on this machine."""
