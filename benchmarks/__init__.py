"""Measurements that are too slow or too noisy for the tests. Each runs as `python3 dev.py bench NAME`."""
