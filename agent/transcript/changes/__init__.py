"""Changes to files, as the ledger stores them and as the user reads them."""
