"""The built-in slash commands, such as /mode, /undo and /cost."""
