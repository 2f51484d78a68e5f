"""The chat apps that Talaria knows. Each module has `make`, and is imported only if it is set up."""
