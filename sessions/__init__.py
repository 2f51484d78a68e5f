"""Stores everything that Talaria remembers, in one SQLite file called the ledger."""
