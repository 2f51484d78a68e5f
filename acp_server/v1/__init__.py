"""Version 1 of ACP, and the parts of it that version 2 builds on."""
