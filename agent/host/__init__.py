"""Opens sessions, and is the one place that names and wires the features."""
