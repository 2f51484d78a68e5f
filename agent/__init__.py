"""The host that owns sessions and turns, and the loop that runs them."""
