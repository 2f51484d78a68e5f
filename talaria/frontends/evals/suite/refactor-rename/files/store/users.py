_USERS = {1: "Ada", 2: "Bo"}


def get(number):
    return _USERS.get(number)
