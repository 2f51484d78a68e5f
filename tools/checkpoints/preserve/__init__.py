"""Keeps the files that surveys skip, such as ignored and large ones, before a command changes them."""
