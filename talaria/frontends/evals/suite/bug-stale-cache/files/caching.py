import functools


def cached(function):
    """Remember results. Every argument must be hashable."""
    results = {}

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        key = (args, tuple(sorted(kwargs)))
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return wrapper
