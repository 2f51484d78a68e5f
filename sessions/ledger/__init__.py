"""The ledger itself: its file, its entries and their hash chain, and the queue of turns."""
