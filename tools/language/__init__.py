"""Talaria as a client of language servers: it checks edits for new errors, and answers questions on code."""
