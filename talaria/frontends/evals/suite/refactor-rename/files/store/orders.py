from store import users

_ORDERS = {7: {"user": 2}}


def get(number):
    return _ORDERS.get(number)


def buyer(number):
    return users.get(get(number).get("user"))
