"""The pydantic models of the tables in config.toml. Those that tools use are declared in tools/."""
