from store.users import find_user as lookup


def greeting(number):
    return f"Dear {lookup(number)}"
