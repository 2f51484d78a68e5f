"""What the tests stand on: a scripted model server, a scripted editor, and the protocol's schema."""
