"""`talaria lsp`: the agent as a language server, for editors that have no ACP."""
