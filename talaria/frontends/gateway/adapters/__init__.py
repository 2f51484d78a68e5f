"""The built-in chat adapters. Each app's module has a `make` function, and is imported only if it is set up."""
