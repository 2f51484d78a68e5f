import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from report import summarise

assert summarise(iter(["1", "# no", "", "5"])) == {"count": 2, "total": 6, "mean": 3}
assert summarise(["0"]) == {"count": 1, "total": 0, "mean": 0}
assert summarise(["# none"]) == {"count": 0, "total": 0, "mean": None}
print("all checks passed")
