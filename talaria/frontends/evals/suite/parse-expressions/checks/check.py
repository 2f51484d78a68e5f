import ast
import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def raises(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised for {args} {kwargs}")


from calc import evaluate

right = {
    "1+2*3": 7,
    " ( 1 + 2 ) * 3 ": 9,
    "8-3-2": 3,
    "8/4/2": 1,
    "2^3^2": 512,
    "-2^2": -4,
    "2^-1": 0.5,
}
for text, value in {**right, "--1.5": 1.5, "2*-3": -6, "7/2": 3.5, "(-2)^2": 4}.items():
    assert evaluate(text) == value, text
for text in (
    "",
    "1+",
    "(1",
    "1)",
    "1 2",
    "2**3",
    "1/0",
    "0^-1",
    "1.2.3",
    "abs(1)",
    "()",
    "1+2$",
    "inf",
):
    raises(ValueError, evaluate, text)
for node in ast.walk(ast.parse(pathlib.Path("calc.py").read_text())):
    assert not {getattr(node, key, None) for key in ("id", "name", "module")} & {
        "eval",
        "exec",
        "ast",
    }
print("all checks passed")
