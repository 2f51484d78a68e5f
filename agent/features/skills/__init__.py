"""Skills and command files: finding and loading them, proposing changes, and sharing them through hubs."""
