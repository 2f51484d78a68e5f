"""What acts on the world: the tools, the gate that judges them, and the workspace they work in."""
