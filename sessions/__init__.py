"""The ledger: what happened in every session, kept in SQLite."""
