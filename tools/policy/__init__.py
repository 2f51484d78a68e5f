"""The gate, which decides what may run unasked."""
