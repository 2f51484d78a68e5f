import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def raises(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised for {args} {kwargs}")


from config import load

pathlib.Path("a.json").write_text('{"db": {"host": "h"}, "debug": true}')
pathlib.Path("b.json").write_text("{}")
environ = {
    "APP_DEBUG": "False",
    "APP_LOG_LEVEL": "1",
    "APP_NO": "1",
    "APP_NO__PORT": "1",
    "DEBUG": "1",
}
assert load("a.json", environ) == {
    "debug": False,
    "log_level": "1",
    "db": {"host": "h", "port": 5432},
}
assert load("b.json", {"APP_DB__PORT": "1"})["db"] == {"host": "localhost", "port": 1}
assert load("b.json", {})["db"]["port"] == 5432
assert load("b.json", {"APP_DEBUG": "1"})["debug"] is True
for name in ("APP_DEBUG", "APP_DB__PORT"):
    assert name in str(raises(ValueError, load, "b.json", {name: "maybe"}))
print("all checks passed")
