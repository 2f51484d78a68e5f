"""What every other part of the agent builds on: errors, logging, Markdown and front matter."""
