"""The one detector of secrets, and the masks that stand in for them."""
