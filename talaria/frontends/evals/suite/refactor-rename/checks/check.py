import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from store import api, mail, orders, users

assert users.find_user(1) == "Ada" and not hasattr(users, "get")
assert orders.get(7) == api.handle("/order", 7) == {"user": 2}
assert (orders.buyer(7), mail.greeting(1), api.handle("/user", 2)) == (
    "Bo",
    "Dear Ada",
    "Bo",
)
readme = pathlib.Path("README.md").read_text()
assert (
    "users.find_user(1)" in readme
    and "orders.get(7)" in readme
    and "users.get" not in readme
)
print("all checks passed")
