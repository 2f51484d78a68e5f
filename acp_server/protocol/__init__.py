"""What every version of ACP is built on: JSON-RPC, its transports, and the models of requests."""
