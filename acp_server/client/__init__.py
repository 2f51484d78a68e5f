"""The ACP client that the terminal chat and the gateway use to reach a host."""
