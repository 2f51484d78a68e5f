from store import users

_ORDERS = {7: {"user": 2}}


def get(number):
    return _ORDERS.get(number)


def buyer(number):
    return users.find_user(get(number).get("user"))
