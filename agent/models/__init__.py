"""Models: one interface, and the providers behind it.

A provider that speaks a known wire format needs only an entry in agent/config/providers.py. A new wire format
goes in formats/, and factory.py chooses it.
"""
