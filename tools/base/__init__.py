"""What every other part of `tools` builds on: errors, limits, encodings, diffs and durable writes."""
