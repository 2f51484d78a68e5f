import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from countdown import countdown

assert countdown(3) == [3, 2, 1]
assert countdown(1) == [1]
assert countdown(6) == [6, 5, 4, 3, 2, 1]
print("all checks passed")
