"""Watches a command's system calls on Linux, with the user notifications of seccomp_unotify(2)."""
