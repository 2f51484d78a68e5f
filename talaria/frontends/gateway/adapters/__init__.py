"""The built-in chat adapters. Each app's module has `make`, and is imported only if it is set up."""
