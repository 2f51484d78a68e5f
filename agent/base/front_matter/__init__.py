"""Front matter, the block between two `---` lines at the top of a Markdown file.

`block` finds it. `strict` reads it as YAML, and `lenient` reads it key by key, for files that other tools
have written. Only `strict` imports YAML as it loads, which is slow.
"""
