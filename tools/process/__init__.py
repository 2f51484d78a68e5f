"""Launches and ends processes. Outside this package, only libraries such as GitPython start one."""
