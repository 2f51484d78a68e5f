from store.users import get as lookup


def greeting(number):
    return f"Dear {lookup(number)}"
