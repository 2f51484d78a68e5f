"""Places where files are kept and commands run."""
