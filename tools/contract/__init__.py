"""What a tool is, what it is given and what it returns, and the handling of output that tools share."""
