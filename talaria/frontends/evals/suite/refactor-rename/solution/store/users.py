_USERS = {1: "Ada", 2: "Bo"}


def find_user(number):
    return _USERS.get(number)
